//! Scrapers that misbehave.

use super::*;
use std::io::{Read, Write};

#[test]
fn a_request_that_is_too_large_or_never_ends_gets_no_metrics_and_holds_up_no_other() {
    let (device, port) = (Device::bare(), broker::free_port());
    device.configure(&format!("metrics.listen = '127.0.0.1:{port}'"));
    let _daemon = device.start();
    let answer_to = |request: String| {
        let (mut stream, mut answer) =
            (std::net::TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
        stream.write_all(request.as_bytes()).unwrap();
        // It may hang up with a reset.
        let _ = stream.read_to_string(&mut answer);
        answer
    };
    let padded = |bytes| format!("GET /metrics?a=b HTTP/1.1\r\nX-Padding: {}\r\n\r\n", "x".repeat(bytes));
    assert!(!answer_to(padded(20_000)).contains("stoker_info"));
    assert!(!answer_to("GET /metrics HTTP/1.1\r\n".into()).contains("stoker_info"));
    assert_has(answer_to(padded(7000)), "stoker_info");
}
