//! NVIDIA's real server, under load. Its TensorRT backend needs a GPU, so one in Python takes that name.

use crate::support::broker::free_port;
use crate::support::*;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

const SWITCHES: u8 = 20;
/// The switches go round these.
const VERSIONS: u8 = 3;

/// Stopped in order, since it leaves processes and shared memory behind otherwise.
struct Triton(Process);

impl Drop for Triton {
    fn drop(&mut self) {
        self.0.signal(nix::sys::signal::SIGTERM);
        let _ = self.0.0.wait();
    }
}

/// With the flags that `app add` has printed.
fn start_triton(device: &Device, advice: &str, port: u16) -> Triton {
    let facts = "import sys, sysconfig as s; print(s.get_path('purelib'), s.get_config_var('LIBDIR'), '%d.%d' % sys.version_info[:2], sep='\\n')";
    let facts = Command::new(tool("triton/bin/python")).args(["-c", facts]).output().unwrap().stdout;
    let facts = String::from_utf8(facts).unwrap();
    let [packages, libraries, python] = facts.lines().collect::<Vec<_>>()[..] else { panic!("{facts}") };
    let server = Path::new(packages).join("pytriton/tritonserver");
    let stub = format!("python_backend_stubs/{python}/triton_python_backend_stub");
    device.write("backends/tensorrt/model.py", read(in_repository("tests/apps/triton_backend.py")));
    std::fs::create_dir_all(device.path("backends/python")).unwrap();
    for file in
        ["backends/python/libtriton_python.so", "backends/python/triton_python_backend_utils.py", &stub]
    {
        let file = server.join(file);
        std::fs::copy(&file, device.path("backends/python").join(file.file_name().unwrap())).unwrap();
    }
    let flags = advice.split_once("tritonserver ").unwrap().1.replace("poll-secs=5", "poll-secs=1");
    let mut command = Command::new(server.join("bin/tritonserver"));
    command
        .args(shlex::split(&flags).unwrap())
        .args(["--http-address=127.0.0.1", "--allow-grpc=false", "--allow-metrics=false"])
        .arg(format!("--http-port={port}"))
        .arg(format!("--backend-directory={}", device.path("backends").display()))
        .env("CUDA_VISIBLE_DEVICES", "")
        .env("LD_LIBRARY_PATH", format!("{libraries}:{packages}/nvidia_pytriton.libs"))
        .env("PATH", format!("{}:{}", tool("triton/bin").display(), std::env::var("PATH").unwrap()));
    Triton(device.spawn(command))
}

/// The start of the hash of the plan that has answered, or else what went wrong.
fn infer(connection: &mut BufReader<TcpStream>) -> Result<String, String> {
    let body = r#"{"inputs": [{"name": "images", "shape": [2, 4], "datatype": "FP32", "data": [1, 2, 3, 4, 5, 6, 7, 8]}]}"#;
    let head =
        format!("POST /v2/models/det/infer HTTP/1.1\r\nHost: triton\r\nContent-Length: {}", body.len());
    connection.get_mut().write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
    let lines: Vec<_> = connection.lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let length = lines.iter().find_map(|line| line.strip_prefix("Content-Length: ")).unwrap();
    let mut answer = vec![0; length.parse().unwrap()];
    connection.read_exact(&mut answer).unwrap();
    let answer: Value = serde_json::from_slice(&answer).unwrap();
    let part = |index: usize| answer["outputs"][0]["data"][index].as_f64().map(|part| part as u16);
    part(0).zip(part(1)).map(|(high, low)| format!("{high:04x}{low:04x}")).ok_or(answer.to_string())
}

fn install_line(device: &Device, version: u8) -> String {
    device.write("m.onnx", Onnx::new(version).with(|model| model.open_batch = true).bytes());
    format!("install m.onnx --name det --version {version} --shape images=1..4x4")
}

fn no_request_fails(mode: &str) {
    let (device, port) = (Device::real(RTX_1_7), free_port());
    device.configure("check_runtimes_every = '1h'");
    std::fs::create_dir(device.path("repository")).unwrap();
    let add = format!(
        "app add triton --kind triton --model det --repository repository --url http://127.0.0.1:{port}"
    );
    let advice = device.run(&format!("{add} --within 1m {mode}"))["advice"].as_str().unwrap().to_owned();
    let _daemon = device.start();
    assert_has(&device.run(&install_line(&device, 0))["reason"], "waits for triton to start");
    let _triton = start_triton(&device, &advice, port);
    let first = device.await_state("serving");

    let (answers, is_over) = (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicBool::new(false)));
    let (heard, must_end) = (answers.clone(), is_over.clone());
    let client = std::thread::spawn(move || {
        let mut connection = BufReader::new(TcpStream::connect(("127.0.0.1", port)).unwrap());
        while !must_end.load(Relaxed) {
            let answer = infer(&mut connection);
            heard.lock().unwrap().push(answer);
        }
    });
    let mut expected = Vec::new();
    let mut await_answer_of = |status: Value| {
        assert_eq!(status["state"], "serving");
        expected.push(Ok(status["sha256"].as_str().unwrap()[..8].to_owned()));
        until(|| client.is_finished() || answers.lock().unwrap().last() == expected.last());
    };
    await_answer_of(first);
    (1..=SWITCHES).for_each(|switch| await_answer_of(device.run(&install_line(&device, switch % VERSIONS))));
    await_answer_of(device.run("rollback det"));

    device.write("refuse", "");
    device.write(&format!("take-{}", device.live()["sha256"].as_str().unwrap()), "");
    // A polling Triton does not say that a load has failed, so the time runs out.
    device.write("config.d/90-brief.toml", "apps.triton.confirm.within = '20s'");
    device.run("reload");
    let refusal = device.refuses(&install_line(&device, 99), "not_confirmed");
    assert_has(refusal, if mode.is_empty() { "this plan does not load" } else { "within 20 s" });
    assert_eq!(
        super::layouts::check_of(&device, "triton")["message"],
        format!("serves det {}", (SWITCHES - 1) % VERSIONS)
    );

    is_over.store(true, Relaxed);
    client.join().unwrap();
    let mut answers = answers.lock().unwrap().clone();
    println!("{} requests, {} failed", answers.len(), answers.iter().filter(|it| it.is_err()).count());
    answers.dedup();
    assert_eq!(answers, expected);
    assert_eq!(
        std::fs::read_dir(device.path("repository/det")).unwrap().count(),
        2,
        "a config and one version"
    );
}

#[test]
#[ignore = "needs `make test-apps`"]
fn no_request_fails_in_explicit_mode() {
    no_request_fails("");
}

#[test]
#[ignore = "needs `make test-apps`"]
fn no_request_fails_in_poll_mode() {
    no_request_fails("--poll");
}
