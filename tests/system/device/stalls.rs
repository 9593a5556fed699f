//! Downloads that bring nothing, or nothing of use.

use super::*;

#[test]
fn a_stalled_download_lets_other_models_by_and_ends_when_new_sources_come() {
    let (_broker, operator, device) = in_a_fleet();
    let (stalling, good) = (operator.host(), operator.host());
    device.configure("fetch.stall_after = '1h'");
    operator.release(1, "");
    operator.roll_out(1, &stalling, "");
    stalling.script(|request| if request.is_for_file() { Answer::StallAfter(10) } else { Answer::File });
    let (before, _daemon) = (stalling.file_requests().len(), device.start());
    until(|| stalling.file_requests().len() > before);

    operator.release(2, "");
    device.run(&format!("install {}/2/ --name other --no-wait", good.url));
    until(|| device.path("state/models/other/default/current").exists());
    assert_has(&device.await_state("fetching")["reason"], "nothing has come for");

    operator.roll_out(1, &good, "");
    device.await_live("1");
}

#[test]
fn a_command_does_not_sit_out_a_long_retry_after() {
    let (device, host) = (Device::bare(), Host::serving("/nowhere".as_ref()));
    host.script(|_| Answer::status("503 Busy\r\nRetry-After: 7"));
    for (asked, source) in [(1, "det.onnx"), (2, "release/")] {
        let (succeeded, answer) = device.attempt(&format!("install {}/{source}", host.url));
        assert_eq!((succeeded, host.requests().len()), (false, asked));
        assert_has(&answer["error"]["message"], "7 s");
    }
}

#[test]
fn a_refused_download_does_not_stay_beyond_the_quota() {
    let device = Device::bare();
    let host = Host::serving(&device.path("www"));
    device.write("www/det.onnx", vec![0xff; 50_000]);
    device.configure("limits.disk_quota = '10kB'");
    let blobs = || std::fs::read_dir(device.path("state/blobs")).unwrap().count();
    device.refuses(&format!("install {}/det.onnx", host.url), "invalid_model");
    assert_eq!(blobs(), 0);
    let _daemon = device.start();
    device.refuses(&format!("install {}/det.onnx", host.url), "invalid_model");
    until(|| blobs() == 0);
}
