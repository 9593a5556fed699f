//! One story, told on every make of broker. `make brokers` runs the ignored ones too.

use super::*;
use crate::support::makes::Make;
use crate::support::network::{Cable, Gateway};

/// A fleet, and the way to its broker. The operator's leads through a cable.
struct Stage {
    site: Site,
    cable: Cable,
    link: String,
    gateway: Option<Gateway>,
}

impl Stage {
    fn on(make: Make) -> Self {
        let settings = if matches!(make, Make::Mosquitto) { "allow_anonymous true" } else { "" };
        let site = Site::around(Broker::of(make, settings.into()), Operator::new());
        let cable = Cable::to(site.broker.port);
        site.operator.configure(&format!("mqtt.url = 'mqtt://127.0.0.1:{}'", cable.port));
        Self { link: site.broker.config(), site, cable, gateway: None }
    }

    fn behind_nginx_and_a_proxy() -> Self {
        let operator = Operator::new();
        let (gateway, broker) = Gateway::start(&operator, "1h");
        let cable = Cable::to(gateway.proxy_port);
        let through = |port| format!("{}\nmqtt.proxy = '{}'", gateway.config(), Gateway::proxy_at(port));
        operator.configure(&through(cable.port));
        operator.exempt_nothing_from_proxies();
        Self {
            link: through(gateway.proxy_port),
            site: Site::around(broker, operator),
            cable,
            gateway: Some(gateway),
        }
    }

    fn add(&mut self, settings: &str) {
        let device = Device::scripted(json!({}));
        if self.gateway.is_some() {
            device.exempt_nothing_from_proxies();
        }
        self.site.add(device, &format!("{}\n{settings}", self.link));
        self.site.start(self.site.devices.len() - 1);
    }
}

/// `lacks` are the checks at which `doctor` must warn.
fn conforms(mut stage: Stage, lacks: &[&str]) {
    // Only two are enrolled, and one of the others has a dot in its id.
    ["", "", "", "device_id = 'cam.3'"].iter().for_each(|settings| stage.add(settings));
    let Stage { site, cable, gateway, .. } = &stage;
    site.await_ready();
    (0..2).for_each(|number| site.enroll(number, ""));

    let checks = site.operator.attempt("doctor").1["checks"].take();
    let of_broker =
        checks.as_array().unwrap().iter().filter(|it| it["check"].as_str().unwrap().starts_with("broker"));
    let (passed, warned): (Vec<_>, Vec<_>) = of_broker.partition(|check| check["status"] == "ok");
    assert_eq!(
        Vec::from_iter(warned.iter().map(|check| &check["check"])),
        Vec::from_iter(lacks),
        "{checks:#}"
    );
    assert_eq!(passed.len() + warned.len(), 5, "{checks:#}");

    // A builder, a canary and waves, with every file sent through the broker in several chunks.
    for version in 1..=3 {
        site.operator.write("large.onnx", Onnx::new(version).with(|model| model.classes = 20_000).bytes());
        site.operator.release_file("large.onnx", version, "");
    }
    let outcome = site.fleet("rollout www/1 --serve --builder cam-0 --canary cam-1 --waves 50");
    assert_eq!(outcome["done"], json!(["cam-0", "cam-1", "cam-2", "cam.3"]), "{outcome:#}");
    assert_eq!((site.live(), site.count("built"), site.count("prebuilt")), ("1111".into(), 1, 3));
    assert_eq!(site.fleet("why cam.3")["fresh"], true);
    let _server = site.operator.spawn(site.operator.command("fleet serve www"));

    // A release that fails on its canary reaches nobody else.
    site.devices[1].write("refuses", "2");
    site.operator.refuses("fleet rollout www/2 --key ops.key --canary cam-1", "halted");
    site.await_live("1111");
    assert_eq!(site.count("built"), 2);

    // A device fails while the operator's link is down.
    let late = &site.devices[2];
    late.set_gpu_load(100);
    late.write("refuses", "3");
    std::thread::scope(|scope| {
        let rollout = scope
            .spawn(|| site.operator.attempt("fleet rollout www/3 --key ops.key --wait --timeout 150s").1);
        site.await_live("3313");
        late.await_state("waiting");
        cable.cut();
        late.set_gpu_load(0);
        late.await_status(|status| !status["error"].is_null() && status["busy"] == false);
        until(|| !document_in(&site.broker.retained("devices/cam-2/state"))["models"][0]["error"].is_null());
        cable.mend();
        let outcome = rollout.join().unwrap();
        assert_eq!(
            json!([outcome["outcome"], outcome["failures"][0]["devices"]]),
            json!(["halted", ["cam-2"]]),
            "{outcome:#}"
        );
    });
    assert!(gateway.as_ref().is_none_or(|gateway| gateway.tunnels() > site.devices.len()));

    // A board loses power.
    stage.site.daemons[3] = None;
    stage.site.await_status(|status| status["devices"][3]["online"] == false);
}

/// None of the devices is in the fleet file.
fn a_tenth_is_a_tenth(mut stage: Stage) {
    (0..200).for_each(|_| stage.add(""));
    let site = &stage.site;
    // Asking the broker would help the rollout's own census.
    for device in &site.devices {
        let has_logged = |part| read(device.path("daemon.log")).contains(part);
        until(|| has_logged("connected to the broker") && has_logged("runtime default: scripted"));
    }
    site.operator.release(1, "");
    let _rollout = site
        .operator
        .spawn(site.operator.command("fleet rollout www/1 --key ops.key --serve --waves 10 --soak 1h"));
    until(|| read(site.operator.path("fleet.toml")).contains("up_to_rank"));
    site.await_settled();
    let reached = site.live().matches('1').count();
    println!("--waves 10 reached {reached} of 200");
    assert!((10..=30).contains(&reached));
}

macro_rules! on {
    ($name:ident, $stage:expr, $lacks:expr $(, #[$slow:meta])?) => {
        mod $name {
            use super::*;

            #[test]
            $(#[$slow])?
            fn a_fleet_holds_up() {
                conforms($stage, $lacks);
            }

            #[test]
            #[ignore = "it starts 200 daemons; run `make brokers`"]
            fn a_wave_of_ten_percent_reaches_twenty_of_two_hundred() {
                a_tenth_is_a_tenth($stage);
            }
        }
    };
}

on!(mosquitto, Stage::on(Make::Mosquitto), &[]);
on!(nats_over_wss, Stage::behind_nginx_and_a_proxy(), &[]);
on!(nats, Stage::on(Make::Nats), &[], #[ignore = "run `make brokers`"]);
on!(aedes, Stage::on(Make::Aedes), &[], #[ignore = "run `make brokers`"]);
on!(rabbitmq, Stage::on(Make::RabbitMq), &["broker's wildcards"], #[ignore = "run `make brokers`"]);
