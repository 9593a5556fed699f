//! The one place where TLS and HTTP clients are set up.

mod certificates;
pub mod http;
pub mod tls;
