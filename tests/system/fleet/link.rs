//! TLS, access rules, S3, and AWS IoT's limits.

use super::*;
use std::collections::BTreeSet;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

const CLIENT: &str = "mqtt.tls = { ca_file = 'ca.pem', cert_file = 'client.pem', key_file = 'client.key' }";

struct Minio {
    port: u16,
    _process: Process,
}

impl Minio {
    fn with_bucket(home: &Device, bucket: &str) -> Self {
        std::fs::create_dir_all(home.path("s3").join(bucket)).unwrap();
        let (port, mut minio) =
            (broker::free_port(), Command::new(tool("minio-server-2025.01.20.14.49.07/bin/minio")));
        minio.args(["server", "--address", &format!("127.0.0.1:{port}")]).arg(home.path("s3"));
        minio.envs([
            ("MINIO_ROOT_USER", "stoker"),
            ("MINIO_ROOT_PASSWORD", "loopback-only"),
            ("MINIO_BROWSER", "off"),
            ("MINIO_UPDATE", "off"),
        ]);
        let process = Process(
            minio.env("HOME", home.path("")).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(),
        );
        until(|| curl(&format!("http://127.0.0.1:{port}/minio/health/cluster")).is_some());
        Self { port, _process: process }
    }

    fn variables(&self) -> [(&str, String); 5] {
        [
            ("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{}", self.port)),
            ("AWS_ACCESS_KEY_ID", "stoker".into()),
            ("AWS_SECRET_ACCESS_KEY", "loopback-only".into()),
            ("AWS_DEFAULT_REGION", "us-east-1".into()),
            ("AWS_EC2_METADATA_DISABLED", "true".into()),
        ]
    }
}

#[test]
fn the_whole_flow_runs_over_tls_with_the_sample_access_rules_and_from_s3_with_presigned_links() {
    let mut site = Site::empty();
    let authority = certificates::issue(&site.operator);
    let server = site.operator.path("server").display().to_string();
    site.operator.write("server/acl", read(in_repository("examples/mosquitto/acl")));
    let sample =
        read(in_repository("examples/mosquitto/mosquitto.conf")).replace("listener 8883", "user root");
    site.broker.restart_with(
        sample.replace("/etc/mosquitto/stoker", &server).replace("/var/lib/mosquitto", &server),
    );
    let secure = format!("{}\n{CLIENT}", site.broker.config().replace("mqtt://", "mqtts://"));
    authority.certify(&site.operator, "operator");
    site.operator.configure(&secure);
    for number in 0..3 {
        site.add(
            Device::real(RTX_1_7),
            &format!("{secure}\nfetch.over = '{}'", if number == 2 { "mqtt" } else { "http" }),
        );
        authority.certify(&site.devices[number], &format!("cam-{number}"));
    }
    site.start_all();

    let minio = Minio::with_bucket(&site.operator, "models");
    site.operator.release(1, "");
    let upload = format!(
        "{} {} models links.txt",
        tool("dev/bin/python").display(),
        in_repository("examples/upload_to_s3.py").display()
    );
    let line = format!(
        "fleet rollout www/1 --key ops.key --builder cam-0 --canary cam-1 --serve --upload '{upload}' --file-urls links.txt"
    );
    let rollout = site.operator.command(&line).envs(minio.variables()).output().unwrap();
    assert!(rollout.status.success(), "{rollout:?}");
    assert_eq!((site.live(), site.count("built"), site.count("prebuilt")), ("111".into(), 1, 2));
    let links = read(site.operator.path("links.txt"));
    let link = links.split_whitespace().nth(1).unwrap();
    assert!(curl(link).is_some() && curl(link.split('?').next().unwrap()).is_none(), "the bucket is private");
    assert!(site.devices.iter().all(|device| !read(device.path("daemon.log")).contains("X-Amz-Signature")));
    assert_eq!(site.fleet("why cam-1")["fresh"], true);

    // With a device's certificate, no other device can be seen or cleared, and nothing can be published.
    authority.certify(&site.operator, "cam-0");
    site.operator.refuses("fleet why cam-1", "unknown_device");
    site.operator.run("fleet forget cam-1");
    site.operator.refuses("fleet remove det --key ops.key", "unreachable");
    authority.certify(&site.operator, "operator");
    assert_eq!(
        (site.operator.run("fleet why cam-1")["online"].take(), site.live()),
        (json!(true), "111".into())
    );
}

#[test]
fn alpn_is_offered_in_the_handshake() {
    let (device, listener) = (Device::bare(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    device.configure(&format!(
        "[mqtt]\nurl = 'mqtts://{}'\nalpn = 'x-amzn-mqtt-ca'",
        listener.local_addr().unwrap()
    ));
    let _daemon = device.start();
    let (mut stream, mut acceptor) = (listener.accept().unwrap().0, rustls::server::Acceptor::default());
    let hello = std::iter::repeat_with(|| {
        acceptor.read_tls(&mut stream).map(|_| acceptor.accept().ok().unwrap()).unwrap()
    })
    .flatten()
    .next()
    .unwrap();
    assert_eq!(hello.client_hello().alpn().unwrap().collect::<Vec<_>>(), [b"x-amzn-mqtt-ca"]);
}

#[test]
fn within_aws_iots_limits_the_operator_finds_the_fleet_files_devices_by_name() {
    let mut site = Site::empty();
    let breaches = Arc::new(Mutex::new(Vec::new()));
    let noted = breaches.clone();
    let aws = relay(&site.broker, move || {
        let (noted, mut subscribed) = (noted.clone(), BTreeSet::new());
        move |packet: &mut Packet| {
            let topics = packet.topics();
            packet.update(&mut subscribed);
            let is_too_deep = |topic: &String| topic.matches('/').count() > 7 || topic.len() > 256;
            if topics.len() > 8
                || subscribed.len() > 50
                || packet.body.len() > 128 << 10
                || topics.iter().any(is_too_deep)
            {
                noted.lock().unwrap().push(topics.clone());
            }
            // What the broker sends has QoS 0, and what a client retains has QoS 1.
            !(packet.is_retained() && packet.quality() == 0) || subscribed.contains(&topics[0])
        }
    });
    (0..2).for_each(|_| site.add(Device::scripted(json!({})), &aws));
    site.start_all();
    let spares: String =
        (0..60).map(|number| format!("[devices.a-{number}]\nfingerprint = '{number:032}'\n")).collect();
    site.operator.write("fleet.toml", read(site.operator.path("fleet.toml")) + &spares);
    site.operator.configure(&aws);
    assert_eq!(site.roll_out(1, "--builder cam-0 --canaries")["done"], json!(["cam-0", "cam-1"]));
    site.stop(1);
    site.operator.write(
        "fleet.toml",
        read(site.operator.path("fleet.toml")).replace("devices.cam-1]", "devices.gone]"),
    );
    assert_eq!(
        site.operator.run("fleet classes")["classes"][0]["devices"],
        1,
        "a wildcard gets nothing retained, and an absent device answers no roll call"
    );
    assert_eq!(*breaches.lock().unwrap(), Vec::<Vec<String>>::new());
}
