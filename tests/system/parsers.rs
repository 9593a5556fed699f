//! Damaged and oversized input: a seeded sample of the fuzz targets, and each limit from both sides.

#[path = "../fuzz/seeds.rs"]
pub mod seeds;
#[path = "../fuzz/targets.rs"]
mod targets;

use crate::support::onnx::nested;
use crate::support::*;
use std::io::Write;
use std::process::Command;
use stoker::base::{Code, document::Document};
use stoker::pack;
use stoker::protocol::desired::Desired;
use stoker::protocol::envelope;
use stoker::release::keys::Signed;
use stoker::release::{Manifest, Supplement};
use zip::CompressionMethod::{Deflated, Stored};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

fn mutate(bytes: &mut Vec<u8>, donor: &[u8], random: &mut fastrand::Rng) {
    let start = random.usize(..=bytes.len());
    let end = bytes.len().min(start + random.usize(..8));
    match random.u8(..5) {
        0 => drop(bytes.drain(start..end)),
        1 => drop(bytes.splice(start..start, donor[random.usize(..donor.len())..].iter().take(16).copied())),
        2 => bytes[start..end].fill(random.choice([0, 1, 0x7f, 0x80, 0xff, b'9']).unwrap()),
        _ => bytes[start..end].iter_mut().take(1).for_each(|byte| *byte ^= 1 << random.u8(..8)),
    }
}

#[test]
fn damage_never_upsets_a_parser() {
    let mut random = fastrand::Rng::with_seed(2);
    for target in targets::TARGETS {
        let (seeds, mut taken) = ((target.seeds)(), 0);
        let refused: Vec<_> = seeds.iter().filter(|seed| !(target.run)(seed)).collect();
        assert!(target.name == "logs" || refused.is_empty(), "{}", String::from_utf8_lossy(refused[0]));
        for seed in seeds.iter().cycle().take(3000) {
            let mut bytes = seed.clone();
            (0..random.u8(1..4)).for_each(|_| mutate(&mut bytes, seed, &mut random));
            taken += usize::from((target.run)(&bytes));
        }
        assert!((50..3000).contains(&taken), "{} took {taken}, so the damage proves little", target.name);
    }
}

#[test]
fn a_genuine_message_whose_signature_is_cut_anywhere_is_refused() {
    let payload = std::fs::read(in_repository("tests/golden/1/wire/desired")).unwrap();
    let whole = envelope::unseal(&payload).unwrap();
    seeds::KEYS.open::<Desired>(&whole).unwrap();
    for length in 0..whole.signature.trim().len() {
        let cut = Signed { signature: whole.signature[..length].into(), ..whole.clone() };
        assert_eq!(seeds::KEYS.open::<Desired>(&cut).unwrap_err().code, Code::BadSignature, "{length}");
    }
}

/// Runs a command that cannot allocate more than `mib`, and would die of trying.
fn within(mib: u64, device: &Device, line: &str) -> Value {
    let stoker = device.command(line);
    let output = Command::new("sh")
        .args(["-c", &format!("ulimit -d {} && exec \"$@\" --json", mib * 1024), "sh"])
        .arg(stoker.get_program())
        .args(stoker.get_args())
        .current_dir(device.path(""))
        .output()
        .unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{line}: {output:?}"))
}

#[track_caller]
fn assert_too_large(answer: Value, hint: &str) {
    assert_eq!(answer["error"]["code"], "too_large", "{}", answer["error"]);
    assert_has(&answer["error"]["message"], hint);
}

/// `head`, and then a hole that takes no room on the disk.
fn sparse(device: &Device, name: &str, head: &[u8], hole: u64) {
    let mut file = std::fs::File::create(device.path(name)).unwrap();
    file.write_all(head).unwrap();
    file.set_len(head.len() as u64 + hole).unwrap();
}

/// A model with `more` in its graph.
fn model_with(more: &[u8]) -> Vec<u8> {
    [nested(7, [&nested(12, nested(1, "y")), more].concat()), nested(8, [0x10, 13])].concat()
}

fn numbered(count: usize, each: impl Fn(String) -> Vec<u8>) -> Vec<u8> {
    (0..count).flat_map(|number| each(number.to_string())).collect()
}

fn input_of_rank(rank: usize) -> Vec<u8> {
    nested(11, nested(2, nested(1, nested(2, nested(1, []).repeat(rank)))))
}

#[test]
fn a_model_is_read_up_to_each_limit_and_refused_past_it() {
    let pair = |key: &str, value: &str| [nested(1, key), nested(2, value)].concat();
    let subgraphs = |depth| (0..depth).fold(Vec::new(), |inner, _| nested(1, nested(5, nested(6, inner))));
    let data_file = |name: String| nested(5, nested(13, pair("location", &name)));
    type GraphOfSize<'a> = &'a dyn Fn(usize) -> Vec<u8>;
    let cases: [(usize, GraphOfSize, &str); 6] = [
        (32, &subgraphs, "nested"),
        (64, &input_of_rank, "dimensions"),
        (1 << 20, &|length| nested(11, nested(1, "x".repeat(length))), "a name"),
        (9_999, &|count| numbered(count, |name| nested(11, nested(1, name))), "inputs and outputs"),
        (10_000, &|count| numbered(count, |name| nested(1, nested(4, name))), "operator types"),
        (10_000, &|count| numbered(count, data_file), "external data files"),
    ];
    let device = Device::bare();
    for (limit, graph, hint) in cases {
        device.write("m.onnx", model_with(&graph(limit)));
        assert_eq!(within(128, &device, "inspect m.onnx")["kind"], "onnx", "{hint}");
        device.write("m.onnx", model_with(&graph(limit + 1)));
        assert_too_large(within(128, &device, "inspect m.onnx"), hint);
    }
    let long_names = numbered(65, |name| nested(5, nested(8, name + &"x".repeat(1_040_000))));
    for flood in [input_of_rank(64).repeat(30_000), nested(11, []).repeat(1_000_000), long_names] {
        device.write("m.onnx", model_with(&flood));
        assert_too_large(within(128, &device, "inspect m.onnx"), "names and shapes");
    }
}

#[test]
fn weights_that_old_exporters_list_as_inputs_do_not_count_as_inputs() {
    let inputs = numbered(20_000, |name| nested(11, nested(1, name)));
    let device = Device::bare();
    device
        .write("m.onnx", model_with(&[inputs, numbered(20_000, |name| nested(5, nested(8, name)))].concat()));
    assert_eq!(device.run("inspect m.onnx")["inputs"], json!([]));
}

#[test]
fn a_huge_file_is_inspected_in_little_memory_and_refused_as_a_release() {
    let operator = Operator::new();
    let create = "release create m.onnx --name det --version 1 --key ops.key --out out";
    let documentation_of_2_gib = [0x32, 0x80, 0x80, 0x80, 0x80, 8];
    sparse(&operator, "m.onnx", &[&Onnx::new(1).bytes()[..], &documentation_of_2_gib].concat(), 2 * GIB);
    assert_eq!(within(16, &operator, "inspect m.onnx")["opset"], 13);
    assert_too_large(within(16, &operator, create), "external data");

    operator.write("m.onnx", Onnx::new(1).with(|model| model.external_data = Some("w.bin")).bytes());
    sparse(&operator, "w.bin", &[], 64 * GIB + 1);
    assert_too_large(within(16, &operator, create), "w.bin");
    operator.write("m.onnx", Onnx::new(1).bytes());
    sparse(&operator, "x.npy", &npy("1, 4", &[]), 256 * MIB);
    assert_too_large(within(16, &operator, &format!("{create} --sample x.npy")), "x.npy");
}

/// In this process, because the command would go on to write all of it.
#[test]
fn a_model_with_8_gib_of_external_weights_makes_a_release() {
    let device = Device::bare();
    let path = device.path("m.onnx");
    let weights = |name| nested(5, nested(13, [nested(1, "location"), nested(2, name)].concat()));
    device.write("m.onnx", model_with(&weights("w.bin")));
    sparse(&device, "w.bin", &[], 8 * GIB);
    let mut packer = pack::Packer { flags: &Default::default(), contents: Default::default() };
    let mut packed =
        || packer.pack(&path, "m", &mut pack::beside(&path), "llm".parse().unwrap(), None).unwrap();
    assert_eq!(packed().variants[0].external_data[0].file.size, 8 * GIB);

    device.write("m.onnx", model_with(&[weights("w.bin"), weights("./w.bin")].concat()));
    device.write("w.bin", "one file under two names");
    assert_eq!(packed().variants[0].external_data.len(), 1);
}

#[test]
fn samples_that_would_swell_are_refused() {
    let one = || seeds::npy("<f4", "False", "", &[0; 4]);
    // The directory's record of an entry states its unpacked size 24 bytes in.
    let stating = |size: u32| {
        let mut archive = seeds::npz(Deflated, false, &[seeds::npy("|u1", "False", "9999,", &[0; 9999])]);
        let record = archive.windows(4).rposition(|mark| mark == b"PK\x01\x02").unwrap();
        archive[record + 24..][..4].copy_from_slice(&size.to_le_bytes());
        archive
    };
    let cases = [
        (stating((256 << 20) + 1), Code::TooLarge, "arrays take more"),
        (stating(100), Code::InvalidSample, "not a readable .npz"),
        (seeds::npz(Stored, false, &vec![one(); 10_001]), Code::TooLarge, "over 10000 arrays"),
        (seeds::npy("<f4", "True", &"1,".repeat(65), &[0; 4]), Code::TooLarge, "dimensions"),
        (seeds::npy("<f4", "False", &" ".repeat(64 << 10), &[0; 4]), Code::TooLarge, "header"),
        (seeds::npy("<f4", "True", "4294967296, 4294967296", &[]), Code::InvalidSample, "do not make"),
    ];
    for (bytes, code, hint) in cases {
        let error = stoker::model::npy::parse(bytes).unwrap_err();
        assert_eq!(error.code, code, "{error}");
        assert_has(error, hint);
    }
    assert_eq!(
        stoker::model::npy::parse(seeds::npz(Stored, false, &vec![one(); 10_000])).unwrap().len(),
        10_000
    );
}

#[test]
fn documents_that_no_device_could_use_are_refused() {
    let seeds = seeds::manifests();
    let changed = |seed: &[u8], pointer: &str, value: Value| {
        let mut document: Value = serde_json::from_slice(seed).unwrap();
        *document.pointer_mut(pointer).unwrap() = value;
        document.to_string().into_bytes()
    };
    let refusal = |pointer, value| Manifest::parse(&changed(&seeds[0], pointer, value)).unwrap_err();
    let file = json!({"sha256": sha256(b""), "size": 4 * GIB});
    let huge = json!({"x": {"dtype": "float32", "shape": [GIB], "file": file}});
    assert_has(refusal("/samples/0/inputs", huge), "takes more than");
    assert_has(refusal("/samples/0/inputs/images/shape", json!([7])), "do not make");
    assert_has(refusal("/samples/0/outputs/scores/atol", json!(-1)), "tolerance");
    let of_a_picture = |pointer: &str, value| {
        let pointer = format!("/samples/0/inputs/images/scaling/{pointer}");
        Manifest::parse(&changed(seeds.last().unwrap(), &pointer, value)).unwrap_err()
    };
    for (pointer, value) in [("axis", json!(4)), ("scale", json!([])), ("dtype", json!("int32"))] {
        assert_has(of_a_picture(pointer, value), "its scaling");
    }
    assert_has(refusal("/variants/0/onnx/size", json!(64 * GIB + 1)), "at most");
    let supplement = changed(&seeds[1], "/plan/file/size", json!(u64::MAX));
    assert_eq!(Supplement::parse(&supplement).unwrap_err().code, Code::TooLarge);

    let operator = Operator::new();
    let metadata = format!("{{\"a\": {}{}}}", "[".repeat(125), "]".repeat(125));
    let length = (metadata.len() as u32).to_le_bytes();
    operator.write("m.engine", [&length[..], metadata.as_bytes(), &seeds::archive(0, [8, 7], 8)].concat());
    operator
        .refuses("release create m.engine --name det --version 1 --key ops.key --out out", "bad_document");
}

#[test]
fn a_long_log_is_diagnosed_in_little_memory() {
    let device = Device::bare();
    let harmless = format!("[E] Version tag does not match {}\n", ".".repeat(4000)).repeat(5000);
    device.write("log", harmless + "The timing cache will not be used\nstd::bad_alloc\n&&&& FAILED\n");
    let found = within(16, &device, "diagnose log");
    assert_eq!((&found["cause"], &found["line_number"]), (&json!("out_of_memory"), &json!(5002)));
    sparse(&device, "log", &[], 512 * MIB + 1);
    assert_too_large(within(16, &device, "diagnose log"), "last part");
}
