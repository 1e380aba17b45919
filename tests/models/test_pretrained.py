"""Real weights from the hub, on the photos that scikit-image ships."""

from pathlib import Path

import numpy as np
import pytest

from optest_kernels import models

torch = pytest.importorskip("torch")
skimage = pytest.importorskip("skimage")
from huggingface_hub import hf_hub_download  # noqa: E402
from PIL import Image  # noqa: E402
from safetensors.torch import load_file  # noqa: E402
from support.torch_networks import resnet  # noqa: E402

from examples import classify  # noqa: E402

PHOTOS = Path(skimage.__file__).with_name("data")
CATS = range(281, 286)  # ImageNet's tabby to Egyptian cat
ESPRESSO = 967


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"])
def test_logits_match_torch_and_name_what_the_photos_show(name):
    photos = [classify.read_photo(PHOTOS / photo) for photo in ("chelsea.png", "coffee.png")]
    x = np.concatenate([classify.prepare(pixels) for pixels in photos])
    expected = resnet(load_file(hf_hub_download(name, "model.safetensors")), torch.from_numpy(x))
    for dtype, limit in ("float32", 1e-3), ("float16", 0.1):
        logits = models.load(name, dtype=dtype)(x).astype(np.float32)
        assert np.abs(logits - expected.numpy()).max() <= limit
        assert logits.argmax(1).tolist() == expected.argmax(1).tolist()
        assert logits[0].argmax() in CATS
        assert logits[1].argmax() == ESPRESSO


def test_photos_read_the_same_however_they_were_saved(tmp_path):
    grey = Image.open(PHOTOS / "chelsea.png").convert("L")
    rotated = Image.Exif()
    rotated[Image.ExifTags.Base.Orientation] = 6
    grey.convert("RGB").save(tmp_path / "rgb.png")
    grey.save(tmp_path / "grey.png")
    grey.convert("P").save(tmp_path / "palette.png")
    grey.convert("RGBA").save(tmp_path / "alpha.png")
    for name in "deep.png", "deep.pgm":
        Image.fromarray(np.asarray(grey) * np.uint16(257)).save(tmp_path / name)
    grey.rotate(90, expand=True).save(tmp_path / "rotated.png", exif=rotated)
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(
            classify.read_photo(path), classify.read_photo(tmp_path / "rgb.png"), path.name
        )


def test_float_pixels_are_refused(tmp_path):
    Image.fromarray(np.ones((4, 4), np.float32)).save(tmp_path / "float.tiff")
    with pytest.raises(ValueError, match="no standard range"):
        classify.read_photo(tmp_path / "float.tiff")


def test_the_example_prints_both_dtypes_side_by_side(capsys):
    classify.main([str(PHOTOS / "coffee.png"), "--model", "timm/resnet18.a1_in1k"])
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].split() == ["float32", "float16"]
    assert lines[2].count(f"class {ESPRESSO}") == 2
    with pytest.raises(SystemExit, match="cannot identify image file"):
        classify.main([__file__])
