//! The README's examples and the walk-throughs work when typed in order.

use crate::support::broker::free_port;
use crate::support::*;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Stdio};

/// A shell in a folder, which remembers its variables and functions from one command to the next.
struct Terminal<'a> {
    folder: &'a Path,
    definitions: String,
    background: Vec<Process>,
}

impl<'a> Terminal<'a> {
    fn in_folder(folder: &'a Path) -> Self {
        Self { folder, definitions: String::new(), background: Vec::new() }
    }

    fn shell(&self, line: &str) -> Command {
        let binaries = Path::new(env!("CARGO_BIN_EXE_stoker")).parent().unwrap().display();
        let path =
            format!("{}:{binaries}:{}:/usr/sbin", self.folder.display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("bash");
        shell.arg("-c").arg(format!("set -o pipefail\n{}{line}", self.definitions)).current_dir(self.folder);
        shell
            .env("PATH", path)
            .env("CUDA_VISIBLE_DEVICES", "")
            .env_remove("STOKER_CONFIG")
            .stdin(Stdio::null());
        shell.env("STOKER_KEY_PASSWORD", "typed").env("STOKER_REFERENCE_PYTHON", tool("dev/bin/python"));
        shell
    }

    /// Returns what it prints, but for its progress.
    fn enter(&mut self, line: &str) -> String {
        let first_word = line.split(' ').next().unwrap();
        if let Some(job) = line.strip_suffix(" &") {
            self.background.push(Process(self.shell(&format!("exec {job}")).spawn().unwrap()));
        } else if first_word == "export" || first_word.contains(['=', '(']) {
            self.definitions += &format!("{line}\n");
        } else {
            let output = self.shell(line).output().unwrap();
            assert!(output.status.success(), "{line}: {output:?}");
            return String::from_utf8(output.stdout).unwrap();
        }
        String::new()
    }
}

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap()).collect()
}

/// Its words, without the hashes, times and sizes that differ from run to run.
fn lasting(text: &str) -> Vec<&str> {
    let words: Vec<_> = text.split_whitespace().collect();
    let is_hash = |word: &str| word.split(|c: char| !c.is_ascii_hexdigit()).any(|digits| digits.len() >= 8);
    let is_measure = |index: usize| words.get(index + 1).is_some_and(|unit| ["s", "MB"].contains(unit));
    let varies = |index: usize, word: &str| is_hash(word) || word.ends_with('Z') || is_measure(index);
    words.iter().enumerate().map(|(index, word)| if varies(index, word) { "…" } else { word }).collect()
}

/// With `STOKER_REWRITE_MANUAL` set, the page gets today's output in place of a comparison.
fn walk_through(name: &str) {
    let (path, tour, port) = (in_repository(name), tempfile::tempdir().unwrap(), free_port());
    symlink(tool(&format!("rtx-{RTX_1_7}")), tour.path().join("rtx")).unwrap();
    symlink(tool("all-MiniLM-L6-v2.onnx"), tour.path().join("minilm.onnx")).unwrap();
    let (page, mut terminal) = (read(&path), Terminal::in_folder(tour.path()));
    let (rewrites, mut rewritten) = (std::env::var_os("STOKER_REWRITE_MANUAL").is_some(), page.clone());
    assert!(blocks(&page, "console").len() >= 5);
    for block in blocks(&page, "console") {
        let mut today = String::new();
        for step in format!("\n{}", block.trim_end()).split("\n$ ").skip(1) {
            let end = step.rfind("\nEOF").map_or(step.find('\n').unwrap_or(step.len()), |at| at + 4);
            let (line, shown) = step.split_at(end);
            let mut enter = || {
                terminal
                    .enter(&line.replace("18830", &port.to_string()))
                    .replace(tour.path().to_str().unwrap(), "/tmp/tour")
            };
            let mut printed = enter();
            // A person types more slowly than a broker starts, or a device reports.
            if line.starts_with("mosquitto") {
                until(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
            } else if line == "stoker fleet classes" {
                until(|| {
                    printed = enter();
                    printed.contains("2/2")
                });
            }
            assert!(
                rewrites || lasting(&printed) == lasting(shown),
                "$ {line}\n{printed}\nis not what {name} shows:{shown}"
            );
            today += &format!("$ {line}\n{printed}");
        }
        rewritten = rewritten.replace(&format!("```console\n{block}```"), &format!("```console\n{today}```"));
    }
    if rewrites {
        write(&path, rewritten);
    }
}

#[test]
fn the_walk_through_of_a_first_device_shows_what_happens() {
    walk_through("docs/first-device.md");
}

#[test]
fn the_walk_through_of_a_first_fleet_shows_what_happens() {
    walk_through("docs/first-fleet.md");
}

/// `sudo` stands for the device here, and a running daemon for the package.
#[test]
fn the_readmes_examples_work_when_typed_in_order() {
    let (broker, device) = (Broker::start(), Device::real(RTX_1_7));
    let (folder, _daemon) = (device.path(""), device.start());
    device.write("sudo", "#!/bin/sh\nSTOKER_CONFIG=config.toml exec \"$@\"");
    std::fs::set_permissions(device.path("sudo"), std::fs::Permissions::from_mode(0o755)).unwrap();
    device.write(
        "yolo.onnx",
        onnx::graph(&["images:1:Nx3x640x640"], &["relu Relu images output0"], &["output0:1:Nx3x640x640"]),
    );
    let (readme, mut terminal) = (read(in_repository("README.md")), Terminal::in_folder(&folder));
    terminal.enter("export STOKER_CONFIG=config.toml");
    let lines = blocks(&readme, "sh").into_iter().flat_map(str::lines);
    for line in lines.filter(|line| !["make ", "sudo apt "].iter().any(|start| line.starts_with(start))) {
        let mut line =
            line.replace("mqtts://broker.example.com", &format!("mqtt://127.0.0.1:{}", broker.port));
        if line.contains("FINGERPRINT") {
            line = line.replace("FINGERPRINT", device.run("identity")["fingerprint"].as_str().unwrap());
            until(|| terminal.enter("stoker fleet classes").contains("1/1"));
        }
        terminal.enter(&line);
    }
    assert_eq!(device.live()["version"], "1.10");
    assert_has(read(device.path("fleet.html")), "cam-01");
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let in_folder =
        |folder| std::fs::read_dir(in_repository(folder)).unwrap().map(|entry| entry.unwrap().path());
    let mut broken = Vec::new();
    for page in in_folder("docs")
        .chain(in_folder(""))
        .filter(|path| path.extension().is_some_and(|ending| ending == "md"))
    {
        let text = read(&page);
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let slug = |heading: &str| {
                heading
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
            };
            let has_anchor = read(&target)
                .lines()
                .filter_map(|line| line.strip_prefix('#')?.split_once(' '))
                .any(|(_, heading)| slug(heading) == anchor);
            if !target.exists() || !(anchor.is_empty() || has_anchor) {
                broken.push(format!("{}: {link}", page.file_name().unwrap().display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
