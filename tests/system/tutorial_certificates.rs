//! Certificates as Mosquitto tutorials make them with `openssl`. Each is refused with a line that makes a good one.

use crate::support::*;

const CA: &str =
    "for name in ca server client; do openssl ecparam -genkey -name prime256v1 -noout -out $name.key; done
    openssl req -x509 -key ca.key -subj /CN=ca -out ca.crt";
const REQUEST: &str = "openssl req -new -key server.key -subj /CN=localhost";
const SIGN: &str = "openssl x509 -req -CA ca.crt -CAkey ca.key -CAcreateserial";

fn shell(device: &Device, script: &str) {
    let mut bash = std::process::Command::new("bash");
    let output = bash.args(["-e", "-c", script]).current_dir(device.path("")).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
}

fn follow_advice(device: &Device, message: &str) {
    let line = message.split('`').find(|part| part.starts_with("openssl")).expect(message);
    shell(device, &line.replace("HOST", "localhost"));
}

fn broker(device: &Device) -> Broker {
    let user = nix::unistd::User::from_uid(nix::unistd::getuid()).unwrap().unwrap().name;
    let (certificate, key) = (device.path("server.crt"), device.path("server.key"));
    Broker::with(format!(
        "allow_anonymous true\nuser {user}\ncertfile {}\nkeyfile {}",
        certificate.display(),
        key.display()
    ))
}

fn connect(device: &Device, broker: &Broker) {
    device.configure(&format!("mqtt.url = 'mqtts://localhost:{}'", broker.port));
}

#[test]
fn a_brokers_certificate_is_refused_by_its_cause_and_the_advice_cures_it() {
    let signed = format!("{REQUEST} | {SIGN} -out server.crt");
    let cases = [
        (signed.clone(), "ca.crt", "X.509 version 1"),
        (format!("{signed} -extfile <(echo basicConstraints=CA:FALSE)"), "ca.crt", "common name alone"),
        (format!("{signed} -extfile <(echo subjectAltName=DNS:other)"), "ca.crt", "another name"),
        (format!("{REQUEST} -x509 -out server.crt"), "server.crt", "self-signed"),
    ];
    for (script, trusted, cause) in cases {
        let device = Device::bare();
        shell(&device, &format!("{CA}\n{script}"));
        device.configure(&format!("mqtt.tls.ca_file = '{trusted}'"));
        let mut broker = broker(&device);
        connect(&device, &broker);
        let message = device.refuses("fleet status", "tls_failed");
        assert_has(&message, cause);
        follow_advice(&device, &message);
        broker.restart();
        device.run("fleet status");
    }
}

#[test]
fn a_devices_own_files_and_a_missing_ca_are_named_too() {
    let device = Device::bare();
    shell(
        &device,
        &format!("{CA}\n{REQUEST} | {SIGN} -out server.crt -extfile <(echo subjectAltName=DNS:localhost)"),
    );
    let broker = broker(&device);
    connect(&device, &broker);
    assert_has(device.refuses("fleet status", "tls_failed"), "no trusted authority");

    device.configure("mqtt.tls = { ca_file = 'ca.crt', cert_file = 'client.crt', key_file = 'client.key' }");
    shell(&device, &format!("openssl req -new -key client.key -subj /CN=cam | {SIGN} -out client.crt"));
    let message = device.refuses("fleet status", "bad_config");
    assert_has(&message, "client.crt: it is X.509 version 1");
    follow_advice(&device, &message);
    device.run("fleet status");

    device.configure("mqtt.tls.key_file = 'server.key'");
    assert_has(device.refuses("fleet status", "bad_config"), "does not belong to");
    shell(&device, "openssl pkey -in client.key -aes128 -passout pass:word -out locked.key");
    device.configure("mqtt.tls.key_file = 'locked.key'");
    assert_has(device.refuses("fleet status", "bad_config"), "password");
}
