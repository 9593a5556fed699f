//! Why a connection ended, in words that name the next step.

use crate::base::{Error, text};
use crate::net::tls;
use rumqttc::mqttbytes::Error::PayloadSizeLimitExceeded;
use rumqttc::{ConnectReturnCode, ConnectionError, StateError};
use tungstenite::Error as Handshake;

/// How one connection came to its end.
pub(super) enum Ending {
    Closed,
    Oversized,
    Failed(Error),
}

impl From<ConnectionError> for Ending {
    fn from(cause: ConnectionError) -> Self {
        match cause {
            ConnectionError::MqttState(StateError::Deserialization(PayloadSizeLimitExceeded(_))) => {
                Self::Oversized
            }
            cause => Self::Failed(explain(&cause)),
        }
    }
}

pub(super) fn explain(cause: &ConnectionError) -> Error {
    match cause {
        ConnectionError::ConnectionRefused(ConnectReturnCode::ServiceUnavailable) => {
            error!(Unreachable, "it says that it is unavailable")
        }
        ConnectionError::ConnectionRefused(code) => {
            error!(AccessDenied, "it refused the connection ({code:?})")
        }
        ConnectionError::Proxy(cause) => error!(
            Unreachable,
            "the proxy opened no tunnel ({}); check its address and password, and that it allows this port",
            text::excerpt(cause.to_string().trim_end_matches('.'))
        ),
        ConnectionError::Websocket(Handshake::Http(answer)) => error!(
            Unreachable,
            "the server answered {} and opened no WebSocket; check the url's path, which is often /mqtt",
            answer.status()
        ),
        cause => tls::explain(cause),
    }
}
