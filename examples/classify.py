"""Classify photos, and show the top five in float32 and float16 side by side.

python examples/classify.py cat.jpg [more photos] [--model NAME] [--labels FILE]
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import optest_kernels as ok
from optest_kernels import models

CROP, RESIZED = 224, 256
MEAN = [255 * value for value in (0.485, 0.456, 0.406)]  # of ImageNet, per channel
STD = [255 * value for value in (0.229, 0.224, 0.225)]
DTYPES = ("float32", "float16")


def read_photo(path):
    """The photo upright, as RGB bytes, with transparent parts on white."""
    with Image.open(path) as stored:
        photo = ImageOps.exif_transpose(stored)
    if photo.mode == "F" or (photo.mode == "I" and stored.format != "PPM"):
        raise ValueError(f"{path}: 32-bit pixels have no standard range; save it with 8 or 16 bits")
    if photo.mode.startswith("I"):  # Pillow would clip 16-bit greyscale, not scale it
        photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return np.asarray(ImageOps.fit(photo.convert("RGB"), (RESIZED, RESIZED)))


def prepare(pixels, dtype="float32"):
    """A normalised centre crop, as a batch of one."""
    return ok.crop_mirror_normalize(pixels, crop=(CROP, CROP), mean=MEAN, std=STD, dtype=dtype)[
        None
    ]


def top_five(net, pixels, labels):
    logits = ok.cast(net(prepare(pixels, net.dtype))[0], out_dtype="float32")
    chances = ok.softmax(logits)
    best = np.argsort(-chances)[:5]
    return [f"{chances[i]:6.1%} {labels[i] if i < len(labels) else f'class {i}'}" for i in best]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("photos", nargs="+", type=Path)
    parser.add_argument("--model", default="timm/resnet50.a1_in1k", help="hub name, file or folder")
    parser.add_argument("--labels", type=Path, help="a UTF-8 file with one class name a line")
    options = parser.parse_args(arguments)
    try:
        labels = options.labels.read_text("utf-8-sig").splitlines() if options.labels else []
        photos = [(path, read_photo(path)) for path in options.photos]
        nets = [models.load(options.model, dtype=dtype) for dtype in DTYPES]
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        sys.exit(f"error: {error}")
    for path, pixels in photos:
        print(f"{path}\n  {DTYPES[0]:<40}{DTYPES[1]}")
        for wide, half in zip(*(top_five(net, pixels, labels) for net in nets), strict=True):
            print(f"  {wide:<39.39} {half}")


if __name__ == "__main__":
    main()
