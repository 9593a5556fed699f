//! Many devices at once, the operator's labels, and boards that are replaced.

use super::*;

impl Site {
    /// Running, and not enrolled.
    pub(super) fn of_strangers(count: usize) -> Self {
        let mut site = Self::empty();
        (0..count).for_each(|_| site.add(Device::scripted(json!({})), ""));
        (0..count).for_each(|number| site.start(number));
        site.await_ready();
        site
    }

    fn fingerprint(&self, number: usize) -> String {
        self.devices[number].run("identity")["fingerprint"].as_str().unwrap().into()
    }

    /// It comes back with its config, and nothing else.
    pub(super) fn reflash(&mut self, number: usize) {
        self.stop(number);
        std::fs::remove_dir_all(self.devices[number].path("state")).unwrap();
        self.start(number);
        self.await_status(|status| status["devices"][number]["error"]["code"] == "bad_signature");
    }

    fn entry(&self, id: &str) -> Value {
        toml::from_str::<Value>(&read(self.operator.path("fleet.toml"))).unwrap()["devices"][id].take()
    }
}

#[test]
fn a_spreadsheet_enrolls_all_or_none_and_its_labels_choose_who_takes_a_release() {
    let site = Site::of_strangers(2);
    let (a, b, spare) = (site.fingerprint(0), site.fingerprint(1), "5".repeat(32));
    let save = |rows: &str| {
        site.operator.write("list.csv", format!("\u{feff}Device;Fingerprint;Builder;Site\r\n{rows}"))
    };
    save(&format!("spare;{spare}\r\ncam-0;{b}\r\n"));
    assert_has(site.operator.refuses("fleet enroll --csv list.csv", "bad_key"), "that of cam-1");
    save(&format!("spare;{spare}\r\ncam-0;{a};;Köln\r\ncam-1;{b};no;Bonn\r\n"));
    site.operator.run("fleet enroll --csv list.csv --dry-run");
    assert!(!site.operator.path("fleet.toml").exists());
    let intake = site.operator.run("fleet enroll --csv list.csv");
    assert_eq!(json!([intake["changed"], intake["checked"]]), json!([3, 2]));
    assert_eq!(site.operator.run("fleet enroll --csv list.csv")["changed"], 0);
    save(&format!("spare;{}\r\n", "6".repeat(32)));
    assert_has(site.operator.refuses("fleet enroll --csv list.csv", "bad_key"), "fleet replace");
    site.operator.run("fleet forget spare");

    assert_eq!(site.roll_out(1, "--label site=köln --wait")["done"], json!(["cam-0"]));
    site.await_settled();
    assert_eq!(site.live(), "1-");
    site.operator.refuses("fleet label cam-9 site=Köln", "unknown_device");
    assert_eq!(site.operator.run("fleet label cam-1 Site=Köln")["unpublished"], true);
    let labelled = site.fleet("label cam-0,cam-1 ring=2 --remove nothing");
    assert_eq!(
        labelled,
        json!({"unpublished": false, "devices": {
            "cam-0": {"ring": "2", "site": "Köln"}, "cam-1": {"Site": "Köln", "ring": "2"},
        }})
    );
    site.await_live("11");
}

#[test]
fn the_brokers_word_enrolls_only_when_asked_and_never_makes_a_builder() {
    let mut site = Site::of_strangers(2);
    site.roll_out(1, "--wait");
    let (_, shown) = site.operator.attempt("fleet enroll --reported");
    assert_eq!(
        json!([shown["error"]["code"], shown["devices"][1]["fingerprint"]]),
        json!(["cancelled", site.fingerprint(1)])
    );
    site.operator.refuses("fleet enroll --reported --yes --builder", "bad_arguments");
    site.operator.run("fleet enroll --reported --yes --id cam-1");
    assert_eq!(
        json!([site.entry("cam-0")["fingerprint"], site.entry("cam-1")["fingerprint"]]),
        json!([null, site.fingerprint(1)])
    );

    site.enroll(0, "--builder");
    site.operator.refuses("fleet replace cam-0 --yes", "unknown_device");
    site.reflash(0);
    site.operator.refuses("fleet replace cam-0", "cancelled");
    assert_eq!(site.operator.run("fleet replace cam-0 --yes")["lost_builder"], true);
    assert_eq!(
        json!([site.entry("cam-0")["fingerprint"], site.entry("cam-0")["builder"]]),
        json!([site.fingerprint(0), null])
    );
    site.await_status(|status| status["devices"][0]["models"][0]["state"] == "serving");
}

#[test]
fn a_new_board_takes_over_the_pins_labels_and_role_of_the_old_one() {
    let mut site = Site::of_strangers(2);
    site.enroll(0, "--builder");
    site.roll_out(1, "--device cam-0");
    site.operator.run("fleet label cam-0 site=roof");
    site.stop(0);
    site.operator
        .refuses(&format!("fleet replace cam-0 --with cam-1 --fingerprint {}", "7".repeat(32)), "bad_key");
    site.fleet(&format!("replace cam-0 --with cam-1 --fingerprint {}", site.fingerprint(1)));
    site.devices[1].await_live("1");
    assert_eq!(
        json!([site.entry("cam-1")["builder"], site.entry("cam-1")["labels"]]),
        json!([true, {"site": "roof"}])
    );
    assert_eq!(site.operator.run("fleet status")["devices"].as_array().unwrap().len(), 1);
}

#[test]
fn a_device_that_has_reported_outlasts_a_wiped_broker_and_the_file_stays_quiet() {
    let mut site = Site::of_strangers(1);
    site.roll_out(1, "--wait");
    let written = read(site.operator.path("fleet.toml"));
    site.stop(0);
    site.broker.restart();
    site.fleet("publish");
    let status = site.operator.run("fleet status");
    assert_eq!(json!([status["devices"][0]["id"], status["rollouts"][0]["unseen"]]), json!(["cam-0", 1]));
    assert_eq!(read(site.operator.path("fleet.toml")), written);
}
