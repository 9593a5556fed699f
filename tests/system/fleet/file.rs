//! The fleet file, as teams share it and as editors save it.

use super::*;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::process::Command;

const EMPTY: &str = "format = 1\nfleet = \"default\"\n";
const TEAM: u32 = 61_000;

fn enroll(number: usize) -> String {
    format!("fleet enroll cam-{number} --fingerprint {number:032}")
}

fn set_access(path: &std::path::Path, owner: u32, mode: u32) {
    chown(path, Some(owner), Some(TEAM)).unwrap();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// An operator with a login of their own, who is a member of the team's group.
struct User {
    id: u32,
    home: Device,
}

impl User {
    fn linking_to(id: u32, fleet_file: &std::path::Path) -> Self {
        let home = Device::bare();
        set_access(&home.path(""), id, 0o700);
        symlink(fleet_file, home.path("fleet.toml")).unwrap();
        Self { id, home }
    }

    fn attempt(&self, line: &str) -> Value {
        // The binary is opened first, since the way to it may be closed to this user.
        let output = Command::new("setpriv")
            .args([
                format!("--reuid={}", self.id),
                format!("--regid={}", self.id),
                format!("--groups={TEAM}"),
            ])
            .args(["/proc/self/fd/0", "--config", "config.toml", "--json"])
            .args(line.split(' '))
            .stdin(fs::File::open(env!("CARGO_BIN_EXE_stoker")).unwrap())
            .current_dir(self.home.path(""))
            .output()
            .unwrap();
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
    }
}

#[test]
#[cfg_attr(not(as_root), ignore = "only root can act as another user")]
fn two_users_with_links_to_one_file_lose_no_edit_and_do_not_shut_each_other_out() {
    let checkout = Device::bare();
    let path = checkout.path("fleet.toml");
    // Long enough that the edits overlap.
    let spares: String = (100..400).map(|n| format!("[devices.a-{n}]\nfingerprint = '{n:032}'\n")).collect();
    write(&path, EMPTY.to_owned() + &spares);
    set_access(&checkout.path(""), 0, 0o770);
    set_access(&path, 61_001, 0o660);
    let access = || path.metadata().map(|file| (file.uid(), file.gid(), file.mode() & 0o777)).unwrap();
    checkout.run(&enroll(10));
    assert_eq!(access(), (61_001, TEAM, 0o660));

    let users = [61_001, 61_002].map(|id| User::linking_to(id, &path));
    std::thread::scope(|scope| {
        for (number, user) in users.iter().cycle().take(10).enumerate() {
            scope.spawn(move || assert_eq!(user.attempt(&enroll(number))["error"], Value::Null));
        }
    });
    assert_eq!(read(&path).matches("[devices.cam-").count(), 11);
    assert_eq!(users[1].attempt(&enroll(11))["error"], Value::Null);
    assert_eq!(access(), (61_001, TEAM, 0o660));
    assert!(users.iter().all(|user| user.home.path("fleet.toml").is_symlink()));
}

#[test]
#[cfg_attr(not(as_root), ignore = "only root can act as another user")]
fn a_file_that_cannot_be_reached_is_not_taken_for_an_empty_one() {
    let (checkout, broker) = (Device::bare(), Broker::start());
    checkout.write("fleet.toml", EMPTY);
    set_access(&checkout.path(""), 0, 0o700);
    let user = User::linking_to(61_001, &checkout.path("fleet.toml"));
    user.home.configure(&broker.config());
    for line in [&enroll(0), "fleet status", "fleet classes", "fleet why cam-0", "fleet forget cam-0"] {
        assert_eq!(user.attempt(line)["error"]["code"], "permission_denied", "{line}");
    }

    fs::remove_file(checkout.path("fleet.toml")).unwrap();
    symlink(checkout.path("unmounted"), user.home.path("share")).unwrap();
    for fleet_file in ["fleet.toml", "share/fleet.toml"] {
        user.home.configure(&format!("fleet_file = '{fleet_file}'"));
        for line in [&enroll(0), "fleet status"] {
            assert_has(user.home.refuses(line, "file_missing"), "link");
        }
    }
    assert!(user.home.path("fleet.toml").is_symlink());
}

#[test]
#[cfg_attr(not(as_root), ignore = "only root can act as another user")]
fn a_folder_of_releases_that_cannot_be_read_is_not_served_as_an_empty_one() {
    let (operator, broker) = (Operator::new(), Broker::start());
    operator.release(1, "");
    let user = User::linking_to(61_001, &operator.path("fleet.toml"));
    user.home.configure(&broker.config());
    set_access(&operator.path(""), 0, 0o700);
    let line = format!("fleet serve {}", operator.path("www").display());
    assert_eq!(user.attempt(&line)["error"]["code"], "permission_denied");
}

#[test]
fn windows_1252_is_refused_with_its_cause_and_never_written_back() {
    let site = Site::empty();
    let rule = b"[[all.rules.det]]\nselect.labels.site = 'K\xf6ln'\ntarget.remove = true\n";
    for rest in [&rule[..], b"# J\xfcrgen's cameras\n"] {
        let saved = [EMPTY.as_bytes(), rest].concat();
        site.operator.write("fleet.toml", &saved);
        for line in [&enroll(0), "fleet publish --key ops.key", "fleet status"] {
            assert_has(site.operator.refuses(line, "bad_config"), "Windows-1252");
        }
        assert_eq!(fs::read(site.operator.path("fleet.toml")).unwrap(), saved);
    }
    site.operator.write("fleet.toml", EMPTY);
    site.operator.write("links.txt", b"release.json http://127.0.0.1:1/K\xf6ln/release.json\n");
    let line = site.rollout_line(1, "--file-urls links.txt");
    assert_has(site.operator.refuses(&line, "bad_config"), "Windows-1252");
    site.operator.write("password", b"s\xe9same");
    site.operator.configure("[mqtt]\nusername = 'ops'\npassword_file = 'password'");
    assert_has(site.operator.refuses("fleet status", "bad_config"), "Windows-1252");
}

#[test]
fn line_endings_and_the_encoding_stay_as_they_were_found() {
    let operator = Device::bare();
    let encodings: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.into(),
        |text| format!("\u{feff}{text}").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    let before = format!("# Köln\n{EMPTY}");
    operator.write("fleet.toml", &before);
    operator.run(&enroll(0));
    let after = read(operator.path("fleet.toml"));
    for (encode, ending) in encodings.iter().flat_map(|encode| ["\n", "\r\n", "\r"].map(|end| (encode, end)))
    {
        operator.write("fleet.toml", encode(&before.replace('\n', ending)));
        operator.run(&enroll(0));
        assert_eq!(fs::read(operator.path("fleet.toml")).unwrap(), encode(&after.replace('\n', ending)));
    }
}

#[test]
fn an_edit_by_hand_during_a_command_is_not_overwritten() {
    let site = Site::empty();
    site.operator.run(&enroll(0));
    site.roll_out(1, "");
    let path = site.operator.path("fleet.toml");
    let (edited, copy) = (read(&path) + "# Ask Ana first\n", path.clone());
    let saved = edited.clone();
    // The device's own topic is looked up between reading the file and saving it.
    site.operator.configure(&relay(&site.broker, move || {
        let (path, edited) = (copy.clone(), saved.clone());
        move |packet| {
            if packet.topics().iter().any(|topic| topic.ends_with("cam-0/desired")) {
                write(&path, &edited);
            }
            true
        }
    }));
    site.operator.refuses("fleet retry det --device cam-0 --key ops.key", "busy");
    assert_eq!(read(&path), edited);
}

#[test]
fn a_page_that_is_written_again_keeps_its_link_and_its_mode() {
    let site = Site::empty();
    site.operator.write("www/index.html", "");
    fs::set_permissions(site.operator.path("www/index.html"), Permissions::from_mode(0o600)).unwrap();
    symlink("www/index.html", site.operator.path("page.html")).unwrap();
    site.operator.run("fleet status --html page.html");
    assert_has(read(site.operator.path("www/index.html")), "Fleet default");
    assert_eq!(site.operator.path("page.html").metadata().unwrap().mode() & 0o777, 0o600);
}
