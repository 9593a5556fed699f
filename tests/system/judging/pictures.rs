//! Samples that are pictures.

use super::*;

/// The model gives back its input, so the expected output of sample `n` is what onnxruntime was fed.
const FED: &str = "import json
def fed(version, n=0):
    stored = json.load(open(f'{version}/release.json'))['samples'][n]['outputs']['y']['tensor']
    return np.fromfile(f\"{version}/files/{stored['file']['sha256']}\", stored['dtype']).reshape(stored['shape'])
";

/// Twice as wide as high: red on the left, blue on the right.
const WIDE: &str = "from PIL import Image
wide = Image.new('RGB', (64, 32), 'red'); wide.paste('blue', (32, 0, 64, 32)); wide.save('wide.png')
";

#[test]
fn an_ultralytics_export_gets_its_letterbox_and_the_device_feeds_the_same_values() {
    let operator = Operator::new();
    py(&operator, &format!("{WIDE}model('m.onnx', [1, 3, 32, 32], metadata={{'names': \"{{0: 'a'}}\"}})"));
    assert_has(
        &operator.run(&create_line(1, "--sample wide.png --atol 0 --rtol 0"))["notes"],
        "letterbox to 32 × 32",
    );
    py(
        &operator,
        &format!(
            "{FED}y = fed(1)[0]\n\
             assert np.allclose(y[:, :8], 114 / 255) and np.allclose(y[:, 24:], 114 / 255)\n\
             assert y[:, 8, 0].tolist() == [1, 0, 0] and y[:, 23, 31].tolist() == [0, 0, 1]"
        ),
    );
    let manifest = manifest(&operator, 1);
    assert_eq!(manifest["needs"], json!(["compact_samples"]));
    assert_eq!(manifest["samples"][0]["inputs"]["x"]["file"]["size"], 3 * 32 * 32);
    let device = operator.trusted_by(Device::scripted(json!({"onnxruntime": true})));
    device.run(&format!("install {}", operator.path("1").display()));
    assert_eq!(device.live()["test"]["max_difference"], 0.0);
}

#[test]
fn presets_and_flags_serve_every_layout_and_type_of_input() {
    let operator = Operator::new();
    py(
        &operator,
        &format!(
            "{WIDE}model('1.onnx', [1, 3, 8, 8]); model('2.onnx', [1, 8, 16, 3], 'uint8')\n\
             model('3.onnx', ['n', 1, 'h', 'w'], 'float16'); model('m.onnx', [1, 4])"
        ),
    );
    let flags = [
        "--preprocess imagenet",
        "--resize stretch --bgr",
        "--resize stretch --shape x=2..4x1x4..8..16x8 --pixel-max 255 --mean 127.5 --std 127.5",
    ];
    for (version, flags) in (1..).zip(flags) {
        operator.run(
            &create_line(version, &format!("--sample wide.png {flags}"))
                .replace("m.onnx", &format!("{version}.onnx")),
        );
    }
    py(
        &operator,
        &format!(
            "{FED}assert np.allclose(fed(1)[0, :, 0, 0], (np.array([1, 0, 0]) - [.485, .456, .406]) / [.229, .224, .225])\n\
             assert fed(2).dtype == 'uint8' and fed(2)[0, 0, [0, 15]].tolist() == [[0, 0, 255], [255, 0, 0]]\n\
             assert fed(3).shape == (2, 1, 8, 8) and np.allclose(fed(3)[:, 0, 0, 0], 76 / 127.5 - 1, atol=1e-3)"
        ),
    );
    assert_eq!(manifest(&operator, 2)["format"], 1);
    for (model, flags, code, hint) in [
        ("1", "", "invalid_sample", "--preprocess yolo"),
        ("m", "--preprocess yolo", "invalid_sample", "no picture"),
        ("1", "--resize crop --mean 123,117,104", "bad_arguments", "--pixel-max 255"),
        ("1", "--resize crop --std 1,2", "bad_arguments", "--std"),
        (
            "1",
            &format!("--preprocess yolo {}", bare_python(&operator)),
            "package_missing",
            "-m pip install pillow",
        ),
    ] {
        let line =
            create_line(4, &format!("--sample wide.png {flags}")).replace("m.onnx", &format!("{model}.onnx"));
        assert_has(operator.refuses(&line, code), hint);
    }
}

#[test]
fn a_folder_as_people_have_it_gives_its_pictures_upright_and_nothing_else() {
    let operator = Operator::new();
    for stray in ["Thumbs.db", "labels.txt", "._a.jpg", "x.npy", ".cache/b.png"] {
        operator.write(&format!("shots/{stray}"), "no picture");
    }
    py(
        &operator,
        &format!(
            "{WIDE}import os; model('m.onnx', [1, 3, 8, 8]); os.mkdir('shots/more'); os.symlink('..', 'shots/more/loop')\n\
             exif = Image.Exif(); exif[0x112] = 6; wide.save('shots/1 turned.JPG', exif=exif, quality=98)\n\
             Image.new('L', (5, 5), 51).save('shots/2.Jpeg', 'png'); Image.new('RGBA', (5, 5), (0, 255, 0, 128)).save('shots/3.PNG')\n\
             Image.fromarray(np.full((5, 5), 13107, 'uint16')).save(os.fsdecode(b'shots/4\\xe9.png'))\n\
             wide.convert('P').save('shots/more/5.png')"
        ),
    );
    assert_eq!(operator.run(&create_line(1, "--sample shots --resize stretch"))["samples"], 5);
    py(
        &operator,
        &format!(
            "{FED}corners = [fed(1, n)[0, :, -1, 0] for n in range(5)]\n\
             assert np.allclose(corners, [[0, 0, 1], [.2] * 3, [0, 1, 0], [.2] * 3, [1, 0, 0]], atol=0.02), corners"
        ),
    );
    let fewer = operator.run(&create_line(2, "--sample shots --resize stretch --max-samples 2"));
    assert_has(&fewer["notes"], "2 of the 5 files");
    assert_eq!(
        manifest(&operator, 2)["variants"][0]["model"]["metadata"]["stoker.samples"],
        r#"["1 turned.JPG","3.PNG"]"#
    );
    operator.write("shots/cut.png", &std::fs::read(operator.path("wide.png")).unwrap()[..60]);
    let message = operator.refuses(&create_line(3, "--sample shots --resize stretch"), "invalid_sample");
    assert_has(message, "cut.png: not a readable picture");
}
