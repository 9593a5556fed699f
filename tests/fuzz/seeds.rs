//! Valid inputs for the fuzz targets to start from: the golden files, and generated ones.

use super::in_repository;
use super::onnx::{Onnx, nested};
use serde_json::{Value, json};
use std::io::{Cursor, Write};
use std::sync::LazyLock;
use stoker::{release::keys::TrustedKeys, runtime::Class};
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

pub static CLASSES: LazyLock<[Class; 3]> = LazyLock::new(|| {
    let gpu = json!({"model": "p3767-0003", "ram_gib": 8, "sm_count": 8, "compute_capability": "8.7"});
    [(&gpu, "tensorrt", "7.1.3.0"), (&gpu, "tensorrt", "10.3.0.30"), (&Value::Null, "tensorrt_rtx", "1.6.1.120")]
        .map(|(gpu, flavour, version)| json!({"gpu": gpu, "arch": "aarch64", "flavour": flavour, "tensorrt": version}))
        .map(|class| serde_json::from_value(class).unwrap())
});

/// Every file under this folder of `tests/golden/1`, in the order of their names.
fn golden(folder: &str) -> Vec<Vec<u8>> {
    let path = in_repository("tests/golden/1").join(folder);
    let Ok(entries) = path.read_dir() else { return vec![std::fs::read(path).unwrap()] };
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    names.iter().flat_map(|name| golden(&format!("{folder}/{}", name.display()))).collect()
}

pub fn models() -> Vec<Vec<u8>> {
    let metadata =
        vec![("names", r#"{0: 'cat', 1: "d\x6fg"}"#), ("imgsz", "[640, 640]"), ("args", "{'nms': False}")];
    let plain = Onnx::new(1).bytes();
    let tensor = [&[0x10, 10][..], &nested(8, "constant")].concat();
    let attributes = [
        [nested(1, "to"), vec![0x18, 10]].concat(),
        nested(5, &tensor),
        nested(22, [nested(1, &tensor), nested(2, &tensor)].concat()),
        nested(6, [nested(1, nested(4, "Relu")), nested(15, nested(1, &tensor))].concat()),
    ];
    let node =
        [nested(4, "If"), nested(7, "custom"), attributes.map(|each| nested(5, each)).concat()].concat();
    vec![
        golden("release/files").into_iter().find(|file| file.starts_with(&[8])).unwrap(),
        Onnx::new(2).with(|model| (model.open_batch, model.external_data) = (true, Some("w.bin"))).bytes(),
        Onnx::new(3).with(|model| model.metadata = metadata).bytes(),
        [nested(2, "producer"), plain, nested(25, nested(7, node))].concat(),
    ]
}

/// The archive that 8.2 to 8.5 write, and that later versions wrap; `shift` is how far its fields move.
pub fn archive(shift: usize, capability: [u32; 2], sm_count: u32) -> Vec<u8> {
    let mut plan = [&b"ptrt"[..], &[0; 252]].concat();
    plan[16..24].copy_from_slice(&232u64.to_le_bytes());
    for (at, part) in [28, 33, 38, 43].into_iter().zip([8, 5, 2, 2]) {
        plan[at - 4..=at].copy_from_slice(&[2, 0x80, 1, 0, part]);
    }
    for (at, value) in [(56, capability[0]), (64, capability[1]), (144, sm_count)] {
        plan[at + shift - 4..at + shift + 4]
            .copy_from_slice(&[[7, 0x80, 1, 0], value.to_le_bytes()].concat());
    }
    plan
}

pub fn wrapped(version: [u8; 4], capability: [u32; 2], sm_count: u32) -> Vec<u8> {
    let size = |number: u64| number.to_le_bytes();
    [
        &b"ftrt\0\0\0\0"[..],
        &size(1),
        &size(312),
        &version,
        b"rtrtNGNE\0\0\0\0",
        &size(56),
        &size(256),
        &archive(12, capability, sm_count),
    ]
    .concat()
}

pub fn plans() -> Vec<Vec<u8>> {
    let recent = wrapped([10, 3, 0, 30], [8, 7], 8);
    let prefixed = [&[23, 0, 0, 0][..], br#"{"names": {"0": "cat"}}"#, &recent].concat();
    [vec![archive(0, [5, 3], 1), recent, prefixed], golden("export/model.plan")].concat()
}

pub fn manifests() -> Vec<Vec<u8>> {
    let mut seeds =
        ["release/release.json", "release/supplements", "export/export.json"].map(golden).concat();
    seeds.retain(|seed| seed.starts_with(b"{"));
    // The parts of a manifest that the golden one may leave out.
    let mut full: Value = serde_json::from_slice(&seeds[0]).unwrap();
    full["plans"] = json!([serde_json::from_slice::<Value>(seeds.last().unwrap()).unwrap()["plan"]]);
    let variant = &mut full["variants"][0];
    variant["when"] = json!(["tensorrt>=7.1", "compute_capability<9", "module=p3767"]);
    variant["model"]["metadata"] = json!({"names": "{0: 'cat'}"});
    variant["recipe"]["dla"] = json!({"core": 1, "gpu_fallback": true});
    variant["recipe"]["exclude_tactics"] = json!(["cudnn"]);
    seeds.push(full.to_string().into());
    let picture = &mut full["samples"][0]["inputs"]["images"];
    (picture["dtype"], picture["shape"]) = (json!("uint8"), json!([1, 1, 4, 4]));
    picture["scaling"] = json!({"dtype": "float16", "axis": 1, "scale": [0.5], "offset": [-1.0]});
    full["samples"][0]["task"] = json!("detect");
    (full["format"], full["needs"]) = (json!(2), json!(["task", "compact_samples"]));
    seeds.push(full.to_string().into());
    seeds
}

pub fn npy(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran_order}, 'shape': ({shape}), }}\n");
    [b"\x93NUMPY\x02\x00", &(header.len() as u32).to_le_bytes()[..], header.as_bytes(), data].concat()
}

pub fn npz(method: CompressionMethod, zip64: bool, arrays: &[Vec<u8>]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (number, array) in arrays.iter().enumerate() {
        let options = SimpleFileOptions::DEFAULT.compression_method(method).large_file(zip64);
        archive.start_file(format!("arr_{number}.npy"), options).unwrap();
        archive.write_all(array).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

pub fn samples() -> Vec<Vec<u8>> {
    let data: Vec<u8> = (0..48).collect();
    let arrays = [
        npy("<f4", "False", "3, 4", &data),
        npy(">i2", "True", "2, 3, 4", &data),
        npy("|b1", "False", "48,", &data),
        npy("<u8", "False", "", &data[..8]),
    ];
    let archives = [
        npz(CompressionMethod::Stored, false, &arrays[..2]),
        npz(CompressionMethod::Deflated, true, &arrays[2..]),
    ];
    [&arrays[..], &archives].concat()
}

pub fn logs() -> Vec<Vec<u8>> {
    let failed = "[W] [TRT] slow\r\n[E] Skipping tactic 3 (out of memory)\r\n[E] could not find plugin: Trilu\r\n&&&& FAILED";
    let texts = [
        failed,
        "[E] Version tag does not match\n[E] The timing cache will not be used\nCalibrator is not being used\n",
        "No importer registered for op: DCN. Attempting to import as plugin\nPlugin not found\nAborted\n",
        "sh: 12 Killed trtexec\nCuda failure: out of memory\n",
        "&&&& RUNNING [TensorRT v101601] [b11]\n[I] Compute Capability: 8.7\n[I] SMs: 8\n[I] Selected Device: Orin\n\
         [I] Device Global Memory: 7620 MiB\nsymbol tensorrt_version_10_7_0_23\narch aarch64\nfile /lib/a.so\n",
        r#"[{"startInMs": 0.1, "computeMs": 1.5}, {"computeMs": 2e-1}]"#,
        "[\n  { \"name\" : \"y\"\n  , \"dimensions\" : \"1x3\"\n  , \"values\" : [ 1e-05, -nan, inf ]\n  }\n]\n",
        r#"{"Layers": [{"LayerType": "Conv", "Inputs": [{"Format/Datatype": "Row major FP16"}]}]}"#,
    ];
    let wide = format!("\u{feff}{failed}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    [texts.map(Vec::from).into(), vec![wide], golden("state/logs")].concat()
}

pub static KEYS: LazyLock<TrustedKeys> =
    LazyLock::new(|| TrustedKeys::load(&[in_repository("tests/golden/1/ops.pub")]).unwrap());

pub static MESSAGES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let hash = "ab".repeat(32);
    let target =
        json!({"release": hash, "stage": true, "supplements": [hash], "files": {"release.json": "u"}});
    let select = json!({"ids": ["cam"], "labels": {"site": "a"}, "up_to_rank": 4_000_000_000u32});
    let rules = [
        json!({"select": select, "target": target}),
        json!({"select": {"classes": ["p*-8g-*"]}, "target": {"remove": true}}),
    ];
    let report = serde_json::from_slice::<Value>(&golden("wire/state")[0]).unwrap()["document"].take();
    let untagged = |mut document: Value| {
        document.as_object_mut().unwrap().retain(|key, _| key != "kind" && key != "format");
        document
    };
    let bare_report = untagged(report.clone());
    let export = untagged(serde_json::from_slice(&golden("export/export.json")[0]).unwrap());
    let signed = json!({"text": "{}", "signature": ""});
    let documents = [
        json!({
            "kind": "desired_state", "fleet": "default", "device": "cam", "generation": 9, "parent": hash,
            "models": {"det": target}, "rules": {"det": rules}, "withdrawn": [hash],
            "orders": {"det": {"releases": [hash], "given": {"retry": 3, "cancel": 9}}},
        }),
        report,
        json!({"kind": "question", "fleet": "default", "device": "cam", "nonce": "1", "ask": "logs", "model": "det"}),
        json!({"kind": "answer", "nonce": "1", "report": bare_report, "logs": [], "offers": [export]}),
        json!({"kind": "request", "op": "hold", "name": "app", "milliseconds": 5}),
        json!({"kind": "request", "op": "put", "file": {"sha256": hash, "size": 1}}),
        json!({
            "kind": "request", "op": "install", "model": "det", "manifest": "{}", "supplements": [signed],
            "now": true, "stage": false,
        }),
        json!({"kind": "reply", "error": {"code": "busy", "message": "later"}}),
    ];
    let lines = documents.map(|mut document| {
        document["format"] = 1.into();
        format!("{document}\n").into_bytes()
    });
    [golden("wire"), golden("socket"), lines.into()].concat()
});
