"""Trains a YOLO11n from scratch on drawn shapes, and exports it as Ultralytics does.

Usage: train_yolo.py FOLDER [SECONDS]. Writes FOLDER/yolo11n/: model.onnx, and pictures in samples/ and calibration/.
Give it two minutes on a GPU, or twenty on a CPU.
"""

import math
import random
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from ultralytics import YOLO
from ultralytics.cfg import get_cfg
from ultralytics.nn.tasks import DetectionModel

# Each shape has a cell of its own. Training on small pictures is quicker, and the shapes keep their size.
CELL, SIZE, TRAINING_SIZE = 160, 640, 320
CORNERS = {"triangle": 3, "square": 4, "hexagon": 6, "disc": 48}
BATCH, PICTURES = 16, 3000
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def draw(seed, size):
    """Returns a picture, and for each shape its class, centre and size as fractions of the picture."""
    chance, side = random.Random(seed), size // CELL
    blotches = np.random.default_rng(seed).integers(40, 160, (3 * side, 3 * side, 3), np.uint8)
    picture, labels = Image.fromarray(blotches).resize((size, size), Image.BILINEAR), []
    for cell in chance.sample(range(side**2), chance.randint(side, side**2 * 3 // 4)):
        kind, radius, turn = chance.randrange(len(CORNERS)), chance.uniform(20, 70), chance.uniform(0, math.tau)
        centre = [CELL * index + chance.uniform(radius, CELL - radius) for index in divmod(cell, side)]
        angles = turn + np.linspace(0, math.tau, list(CORNERS.values())[kind], endpoint=False)
        points = centre + radius * np.stack([np.cos(angles), np.sin(angles)], 1)
        colour = [chance.randrange(256), chance.randrange(256), chance.randrange(200, 256)]
        chance.shuffle(colour)
        ImageDraw.Draw(picture).polygon(points.ravel().tolist(), tuple(colour))
        low, high = points.min(0) / size, points.max(0) / size
        labels.append([kind, *(low + high) / 2, *(high - low)])
    return picture, torch.tensor(labels, dtype=torch.float32)


def train(seconds):
    pictures, labels = zip(*(draw(seed, TRAINING_SIZE) for seed in range(PICTURES)), strict=True)
    pixels = torch.from_numpy(np.stack(pictures)).to(DEVICE).permute(0, 3, 1, 2)
    network = DetectionModel("yolo11n.yaml", nc=len(CORNERS), verbose=False).to(DEVICE).train()
    network.args, network.names = get_cfg(), dict(enumerate(CORNERS))
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.01)
    started, steps = time.monotonic(), 0
    while (progress := (time.monotonic() - started) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = 0.003 * min((steps + 1) / 50, 1.01 - progress)
        chosen = random.sample(range(PICTURES), BATCH)
        boxes = torch.cat([labels[index] for index in chosen]).to(DEVICE)
        owners = torch.cat([torch.full([len(labels[index])], float(at)) for at, index in enumerate(chosen)])
        batch = {
            "img": pixels[chosen] / 255,
            "cls": boxes[:, :1],
            "bboxes": boxes[:, 1:],
            "batch_idx": owners.to(DEVICE),
        }
        loss, parts = network(batch)
        optimiser.zero_grad()
        loss.sum().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 10)
        optimiser.step()
        steps += 1
    print(f"{steps} steps; the last losses are {parts}", flush=True)
    del network.criterion
    return network.cpu().eval()


home = Path(sys.argv[1]) / "yolo11n"
for folder, seeds in {"samples": range(9000, 9004), "calibration": range(9100, 9164)}.items():
    (home / folder).mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        draw(seed, SIZE)[0].save(home / folder / f"shapes-{seed}.jpg", quality=90)
torch.manual_seed(1)
random.seed(1)
torch.save({"model": train(float(sys.argv[2]) if sys.argv[2:] else 120), "train_args": {}}, home / "model.pt")
YOLO(home / "model.pt", task="detect").export(format="onnx", imgsz=SIZE, opset=14, simplify=False, device="cpu")
