//! What particular kinds of file host do: redirects, S3's 403, Azure's ranges, and compressed objects.

use crate::support::*;

/// Release 1 on a host, and a device that trusts it.
fn served() -> (Operator, Host, Device) {
    let operator = Operator::new();
    operator.release(1, "");
    let (host, device) = (operator.host(), operator.trusted_by(Device::scripted(json!({}))));
    (operator, host, device)
}

fn redirect(to: &str) -> Answer {
    Answer::status(&format!("302 Found\r\nLocation: {to}"))
}

fn credentials(host: &Host) -> Vec<Option<String>> {
    let mut sent: Vec<_> =
        host.requests().iter().map(|request| request.header("authorization").map(String::from)).collect();
    sent.dedup();
    sent
}

/// As S3 does where listing is not allowed.
fn hide_what_is_missing(host: &Host, operator: &Operator) {
    let www = operator.path("www");
    host.script(move |request| match www.join(&request.target[1..]).exists() {
        true => Answer::File,
        false => Answer::status("403 Forbidden"),
    });
}

#[test]
fn credentials_stay_with_their_origin_through_any_chain_of_redirects() {
    for (user, tokens, at_first, at_second) in [
        ("", &["first"][..], "Bearer first", None),
        ("", &["first", "second"], "Bearer first", Some("Bearer second")),
        ("me:word@", &[], "Basic bWU6d29yZA==", None),
    ] {
        let (operator, first, device) = served();
        let second = operator.host();
        for (token, host) in tokens.iter().zip([&first, &second]) {
            device.write(token, token);
            device.configure(&format!("fetch.token_files.'{}' = '{token}'", host.url));
        }
        let next = second.url.clone();
        first.script(move |request| match request.target.strip_prefix("/moved") {
            Some(path) => redirect(&format!("{next}/old{path}")),
            None => redirect(&format!("/moved{}", request.target)),
        });
        second.script(|request| request.target.strip_prefix("/old").map_or(Answer::File, redirect));
        device.run(&format!("install {}/1/", first.url.replace("//", &format!("//{user}"))));
        assert_eq!(credentials(&first), [Some(at_first.into())]);
        assert_eq!(credentials(&second), [at_second.map(String::from)]);
    }
}

#[test]
fn a_loop_of_redirects_ends_and_none_leads_out_of_http() {
    let (_operator, host, device) = served();
    for (target, cause) in [("/again", "too many redirects"), ("file:///etc/passwd", "a redirect leads")] {
        host.script(move |_| redirect(target));
        assert_has(device.refuses(&format!("install {}/1/", host.url), "unreachable"), cause);
    }
}

#[test]
fn a_403_is_known_to_mean_a_missing_file_too() {
    let (operator, host, device) = served();
    hide_what_is_missing(&host, &operator);
    assert_has(device.refuses(&format!("install {}/9/", host.url), "access_denied"), "may be missing");
    std::fs::remove_file(operator.path("www/1/supplements/index.json")).unwrap();
    assert_eq!(device.run(&format!("install {}/1/", host.url))["version"], "1");
}

#[test]
fn a_rollout_is_refused_where_the_host_gives_one_file_and_hides_the_next() {
    let broker = Broker::start();
    let operator = Operator::on(&broker);
    operator.release(1, "");
    let host = operator.host();
    let rollout = format!("fleet rollout www/1 --key ops.key --url {}/1", host.url);
    host.script(|request| if request.is_for_file() { Answer::status("403 Forbidden") } else { Answer::File });
    assert_has(operator.refuses(&rollout, "no_source"), "403");
    // The devices may have a token that this machine lacks.
    host.script(|_| Answer::status("403 Forbidden"));
    assert_has(&operator.run(&rollout)["warnings"], "may be missing");
}

#[test]
fn a_download_from_azure_resumes() {
    let (_operator, host, device) = served();
    let mut is_first = true;
    host.script(move |request| match request.header("x-ms-version") {
        _ if request.is_for_file() && std::mem::take(&mut is_first) => Answer::CutAfter(60),
        Some(version) if version >= "2011-08-18" => Answer::File,
        _ => Answer::IgnoreRange,
    });
    device.run(&format!("install {}/1/", host.url));
    let traffic: Value = serde_json::from_str(&read(device.path("state/traffic.json"))).unwrap();
    assert_eq!(traffic["bytes"], Onnx::new(1).bytes().len());
}

#[test]
fn files_that_are_stored_compressed_arrive_even_after_a_cut() {
    let (_operator, host, device) = served();
    device.write(&format!("state/partial/{}", sha256(&Onnx::new(1).bytes())), &Onnx::new(1).bytes()[..60]);
    host.script(|_| Answer::Gzip);
    assert_eq!(device.run(&format!("install {}/1/", host.url))["version"], "1");
    assert_eq!(device.count("fetch_failed"), 0);

    let file = format!("{}/1/files/{}", host.url, sha256(&Onnx::new(1).bytes()));
    let device = Device::scripted(json!({}));
    device.run(&format!("install {file} --name det"));
    assert_eq!(device.live()["source"]["onnx"], sha256(&Onnx::new(1).bytes()));
}

#[test]
fn an_encoding_that_cannot_be_undone_is_named() {
    let (_operator, host, device) = served();
    for (encoding, cause) in [("br", "Content-Encoding: br"), ("GZip", "gzip")] {
        let answer =
            Answer::Raw(format!("200 OK\r\nContent-Encoding: {encoding}"), "not what it says".into());
        host.script(move |_| answer.clone());
        assert_has(device.refuses(&format!("install {}/1/", host.url), "download_failed"), cause);
    }
}
