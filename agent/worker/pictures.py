"""Decodes and resizes pictures with Pillow, on the operator's machine. Scaling their pixels is left to Stoker."""

import os
from pathlib import Path
from typing import Any, Dict, Optional, Tuple

from PIL import Image, ImageOps

# The grey that YOLO is trained with.
PADDING = 114


def decode(path: str, mode: str) -> Image.Image:
    """Upright, with 8 bits a channel. Transparency is dropped, as OpenCV and torchvision drop it."""
    with Image.open(path) as stored:
        picture = ImageOps.exif_transpose(stored)
        # Converting 16 bits would cut off all above 255.
        if picture.mode.startswith("I"):
            picture = picture.convert("I").point(lambda value: value * (1 / 257) + 0.5)
        return picture.convert(mode)


def resize(picture: Image.Image, how: Dict[str, Any]) -> Image.Image:
    size = (how["width"], how["height"])
    if how["resize"] == "stretch":
        return picture.resize(size, Image.Resampling.BILINEAR)
    if how["resize"] == "crop":
        return ImageOps.fit(picture, size, Image.Resampling.BILINEAR, bleed=(1 - how["crop"]) / 2)
    ratio = min(size[0] / picture.width, size[1] / picture.height)
    width, height = (max(1, round(side * ratio)) for side in picture.size)
    canvas = Image.new("L", size, PADDING).convert(picture.mode)
    corner = ((size[0] - width) // 2, (size[1] - height) // 2)
    canvas.paste(picture.resize((width, height), Image.Resampling.BILINEAR), corner)
    return canvas


def pixels(picture: Image.Image, how: Dict[str, Any]) -> bytes:
    planes = picture.split()[:: -1 if how["bgr"] else 1]
    if how["channels_last"]:
        return Image.merge(picture.mode, planes).tobytes()
    return b"".join(plane.tobytes() for plane in planes)


def main(job: Dict[str, Any]) -> Optional[Tuple[int, str]]:
    """Writes each picture's pixels under its number, or returns the first that is unreadable, and why."""
    how = job["preprocessing"]
    for number, path in enumerate(job["paths"]):
        try:
            picture = decode(os.fsdecode(bytes(path)), "RGB" if how["channels"] == 3 else "L")
        except Exception as error:
            return number, str(error).encode(errors="replace").decode()
        Path(job["folder"], str(number)).write_bytes(pixels(resize(picture, how), how))
    return None
