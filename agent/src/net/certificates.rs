//! What is wrong with a certificate, and the `openssl` line that makes a good one from the same key.

const SIGNED_BY_CA: &str = "-CA ca.crt -CAkey ca.key -CAcreateserial";
const SERVER_NAMES: &str = "subjectAltName=DNS:HOST";
const HOST_MEANS: &str = "HOST is the name in the URL; write IP: in place of DNS: for an address";

/// Any extension makes it version 3. This form runs on OpenSSL 1.1.1 too, which JetPack 4 and 5 have.
fn openssl_line(name: &str, subject: &str, signer: &str, extension: &str) -> String {
    format!(
        "`openssl req -new -key {name}.key -subj /CN={subject} | \
         openssl x509 -req {signer} -days 3650 -extfile <(echo {extension}) -out {name}.crt`"
    )
}

/// `details` is the `Debug` text of a failed handshake, as `io::Error` hides the type of what it wraps.
pub(super) fn servers_fault(details: &str) -> Option<String> {
    let (cause, signer) = if details.contains("UnsupportedCertVersion") {
        ("is X.509 version 1, which cannot name its host", SIGNED_BY_CA)
    } else if details.contains("CaUsedAsEndEntity") {
        ("is self-signed as an authority, and so cannot also be a server's", "-signkey server.key")
    } else if details.contains("presented: []") {
        ("has a common name alone, and no subjectAltName", SIGNED_BY_CA)
    } else if details.contains("NotValidForName") {
        ("is for another name than the one in the URL", SIGNED_BY_CA)
    } else if details.contains("UnknownIssuer") {
        let advice = "set ca_file to your CA's certificate, or to the server's own if it is self-signed";
        return Some(format!("no trusted authority signed the server's certificate; {advice}"));
    } else {
        return None;
    };
    let line = openssl_line("server", "HOST", signer, SERVER_NAMES);
    Some(format!("the server's certificate {cause}. Make a new one in bash with {line} ({HOST_MEANS})"))
}

/// Why this device's own certificate and key cannot be used.
pub(super) fn clients_fault(error: &rustls::Error) -> String {
    if matches!(error, rustls::Error::InconsistentKeys(_)) {
        "key_file does not belong to this certificate".into()
    } else if format!("{error:?}").contains("UnsupportedCertVersion") {
        let line = openssl_line("client", "DEVICE_ID", SIGNED_BY_CA, "extendedKeyUsage=clientAuth");
        format!("it is X.509 version 1, and version 3 is needed. Make a new one in bash with {line}")
    } else {
        format!("it cannot be used with key_file: {error}")
    }
}
