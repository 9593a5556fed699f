"""Exports trained models as FP32 ONNX that TensorRT 8.5 parses, each with realistic samples.

Usage: export_trained.py FOLDER [NAME...]. Writes FOLDER/NAME/model.onnx and FOLDER/NAME/samples/.
Needs torch, transformers, timm, scikit-image, ultralytics (for two photographs) and espeak-ng.
"""

import io
import random
import subprocess
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import scipy.io.wavfile
import scipy.signal
import timm
import torch
import transformers
from PIL import Image

SENTENCES = [
    "The lorry at the north gate has been waiting for twenty minutes, and its driver asks who will sign for the load.",
    "Translate to German: Please keep the emergency exit clear at all times.",
    "Summarise: Rain is expected after four o'clock, so the harvest in the lower field should be brought in by noon. "
    "Two tractors are free, and the third is being repaired.",
    "Is the valve open?",
]
PHOTOGRAPHS = {
    "skimage": ["data/chelsea.png", "data/coffee.png", "data/astronaut.png", "data/motorcycle_left.png"],
    "ultralytics": ["assets/bus.jpg", "assets/zidane.jpg"],
}


class Outputs(torch.nn.Module):
    """Turns a model's named results into plain tensors."""

    def __init__(self, network, inputs, outputs):
        super().__init__()
        self.network, self.inputs, self.outputs = network, inputs, outputs

    def forward(self, *tensors):
        results = self.network(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(results[name] for name in self.outputs)


def photographs():
    for package, names in PHOTOGRAPHS.items():
        for name in names:
            yield Path(name).stem, Image.open(Path(find_spec(package).origin).parent / name).convert("RGB")


def normalised(picture, size):
    pixels = np.asarray(picture.resize((size, size), Image.BILINEAR), "f") / 255
    return ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)[None].astype("f")


def write(folder, network, samples, outputs, open_axes=None):
    """Opset 14, because LayerNormalization, which 17 brings, needs TensorRT 8.6."""
    first = next(iter(samples.values()))
    tensors = tuple(torch.from_numpy(values) for values in first.values())
    names = {"input_names": list(first), "output_names": outputs, "dynamic_axes": open_axes}
    torch.onnx.export(network.eval(), tensors, folder / "model.onnx", opset_version=14, dynamo=False, **names)
    for name, arrays in samples.items():
        np.savez_compressed(folder / "samples" / name, **arrays)


def write_transformer(folder, network, samples, outputs, open_axes=None):
    inputs = list(next(iter(samples.values())))
    write(folder, Outputs(network, inputs, outputs), samples, outputs, open_axes)


def resnet18(folder):
    samples = {name: {"images": normalised(picture, 224)} for name, picture in photographs()}
    write(folder, timm.create_model("resnet18.a1_in1k", pretrained=True), samples, ["logits"])
    (folder / "calibration").mkdir(exist_ok=True)
    chance = random.Random(1)
    for name, picture in photographs():
        for number in range(12):
            side = int(min(picture.size) * chance.uniform(0.4, 1))
            left, top = (chance.randint(0, length - side) for length in picture.size)
            crop = picture.crop((left, top, left + side, top + side)).resize((256, 256))
            crop.save(folder / "calibration" / f"{name}-{number}.jpg")


def dinov2(folder):
    network = transformers.AutoModel.from_pretrained("facebook/dinov2-small", attn_implementation="eager")
    # The positions are interpolated once, here: TensorRT 8.5 cannot fold a cubic Resize.
    embeddings = network.embeddings
    positions = embeddings.interpolate_pos_encoding(torch.zeros(1, 257, 384), 224, 224).detach()
    embeddings.interpolate_pos_encoding = lambda *_: positions
    samples = {name: {"pixel_values": normalised(picture, 224)} for name, picture in photographs()}
    write_transformer(folder, network, samples, ["last_hidden_state"])


def whisper(folder):
    network = transformers.WhisperModel.from_pretrained("openai/whisper-tiny", attn_implementation="eager").encoder
    features = transformers.WhisperFeatureExtractor.from_pretrained("openai/whisper-tiny")
    samples = {}
    for number, sentence in enumerate(SENTENCES[:3]):
        spoken = subprocess.check_output(["espeak-ng", "--stdout", sentence])
        rate, sound = scipy.io.wavfile.read(io.BytesIO(spoken))
        sound = scipy.signal.resample_poly(sound / 32768, 16000, rate)
        samples[f"speech-{number}"] = dict(features(sound, sampling_rate=16000, return_tensors="np"))
    write_transformer(folder, network, samples, ["last_hidden_state"])


def flan_t5(folder):
    network = transformers.T5EncoderModel.from_pretrained("google/flan-t5-small", attn_implementation="eager")
    tokenise = transformers.AutoTokenizer.from_pretrained("google/flan-t5-small")
    samples = {
        f"text-{number}": dict(tokenise(sentence, padding="max_length", max_length=64, return_tensors="np"))
        for number, sentence in enumerate(SENTENCES)
    }
    open_axes = {name: {0: "batch"} for name in ("input_ids", "attention_mask", "last_hidden_state")}
    write_transformer(folder, network, samples, ["last_hidden_state"], open_axes)


def detr(folder):
    network = transformers.DetrForObjectDetection.from_pretrained(
        "facebook/detr-resnet-50", attn_implementation="eager"
    )
    samples = {name: {"pixel_values": normalised(picture, 480)} for name, picture in list(photographs())[2:]}
    write_transformer(folder, network, samples, ["logits", "pred_boxes"])


warnings.simplefilter("ignore")
torch.set_grad_enabled(False)
for export in (resnet18, flan_t5, whisper, dinov2, detr):
    if export.__name__ in sys.argv[2:] or not sys.argv[2:]:
        home = Path(sys.argv[1]) / export.__name__
        (home / "samples").mkdir(parents=True, exist_ok=True)
        export(home)
