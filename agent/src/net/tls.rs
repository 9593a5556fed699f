//! TLS settings, shared by HTTP and MQTT. Certificate checks cannot be switched off.

use super::certificates::{clients_fault, servers_fault};
use crate::base::{AtPath, Error, Result, clock, text};
use crate::config::Tls;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ClientConfig, RootCertStore};
use std::{path::Path, sync::Arc};

fn read_pem(path: &Path) -> Result<String> {
    Ok(text::join(text::read(path, 4 << 20)?.lines().map(str::trim), "\n") + "\n")
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(read_pem(path)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    found
        .ok()
        .filter(|found| !found.is_empty())
        .ok_or_else(|| error!(BadConfig, "holds no PEM certificate"))
        .at(path)
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let pem = read_pem(path)?;
    let unlock = "`openssl pkey -in THIS_FILE -out plain.key` writes it without";
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| match pem.contains("ENCRYPTED") {
        true => error!(BadConfig, "the key has a password, which a service cannot enter; {unlock}"),
        false => error!(BadConfig, "holds no PEM private key"),
    });
    key.at(path)
}

/// A private CA is trusted beside the system's.
pub fn client_config(settings: &Tls) -> Result<ClientConfig> {
    let refused = |cause: rustls::Error| error!(BadConfig, "{cause}");
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if let Some(path) = &settings.ca_file {
        certificates(path)?.into_iter().try_for_each(|root| roots.add(root)).map_err(refused).at(path)?;
    }
    // ring is deprecated for lacking post-quantum key exchange, but is 0.6 MB smaller than aws-lc.
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(refused)?;
    let builder = builder.with_root_certificates(roots);
    let Some((certificate, key)) = settings.cert_file.as_ref().zip(settings.key_file.as_ref()) else {
        return Ok(builder.with_no_client_auth());
    };
    let signed_in = builder.with_client_auth_cert(certificates(certificate)?, private_key(key)?);
    signed_in.map_err(|cause| error!(BadConfig, "{}", clients_fault(&cause))).at(certificate)
}

/// Names the cause of a failed connection: the clock, TLS, or the network.
pub fn explain(error: &(dyn std::error::Error + 'static)) -> Error {
    let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    let cause = text::excerpt(&cause.to_string());
    // rustls's errors arrive inside `io::Error`s, which hide their type but not their `Debug`.
    let details = format!("{error:?}");
    if details.contains("NotValidYet") {
        let now = clock::timestamp();
        error!(
            ClockWrong,
            "this device's clock reads {now}, which is before the server's certificate begins; set the clock"
        )
    } else if details.contains("Expired") {
        error!(TlsFailed, "{cause}; if {} is not the time now, the clock is the cause", clock::timestamp())
    } else if let Some(fault) = servers_fault(&details) {
        error!(TlsFailed, "{fault}")
    } else if ["InvalidCertificate", "AlertReceived", "InvalidMessage", "PeerIncompatible"]
        .iter()
        .any(|kind| details.contains(kind))
    {
        error!(TlsFailed, "TLS failed: {cause}; check ca_file, cert_file and key_file")
    } else {
        error!(Unreachable, "{cause}")
    }
}
