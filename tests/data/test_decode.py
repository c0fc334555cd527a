import struct
import zlib

import numpy as np
import pytest
from data.trees import picture, put
from PIL import Image, ImageCms, ImageFile

from dabench import Images, InputError, read_class_folders
from dabench.data.decode import decode
from dabench.data.index import build_index
from dabench.data.pixels import ensure_pixels, pixels_path

WHITE, GREY, RED = (255, 255, 255), (128, 128, 128), (255, 0, 0)


def filled(mode, colour):
    return Image.new(mode, (8, 8), colour)


def palette():
    image = filled("P", 1)
    image.putpalette([0, 0, 0, *RED])
    return image


def linear_grey_profile():
    """An ICC profile with gamma 1, under which the value 55 is sRGB's middle grey."""
    white = struct.pack(">3i", 63190, 65536, 54061)
    tags = {b"wtpt": b"XYZ \0\0\0\0" + white, b"kTRC": b"curv" + bytes(8)}
    table = struct.pack(">I4sII4sII", 2, b"wtpt", 156, 20, b"kTRC", 176, 12)
    header = struct.pack(">I4xI", 188, 0x02100000) + b"mntrGRAYXYZ " + bytes(12) + b"acsp" + bytes(28) + white
    return header.ljust(128, b"\0") + table + b"".join(tags.values())


SHOWN = {
    "bilevel.png": (filled("1", 1), {}, WHITE),
    "grey.jpg": (filled("L", 128), {}, GREY),
    "16-bit.png": (filled("I;16", 128 * 257), {}, GREY),
    "16-bit-big-endian.tif": (filled("I;16B", 128 * 257), {}, GREY),
    "16-bit.pgm": (filled("I;16", 128 * 257), {}, GREY),
    "16-bit-dark.png": (filled("I;16", 200), {}, (1, 1, 1)),
    "16-bit-clear.png": (filled("I;16", 300), {"transparency": 300}, WHITE),
    "32-bit.tif": (filled("I", 128 * 257), {}, GREY),
    "float.tif": (filled("F", 0.5), {}, GREY),
    "clear.png": (filled("RGBA", (0, 0, 0, 0)), {}, WHITE),
    "half-clear.webp": (filled("RGBA", (0, 0, 0, 127)), {"lossless": True}, GREY),
    "grey-clear.png": (filled("LA", (0, 0)), {}, WHITE),
    "colour-key.png": (filled("RGB", RED), {"transparency": RED}, WHITE),
    "palette.gif": (palette(), {}, RED),
    "palette-clear.png": (palette(), {"transparency": 1}, WHITE),
    "cmyk.jpg": (filled("CMYK", (0, 255, 255, 0)), {}, RED),
    "lab.tif": (filled("RGB", GREY).convert("LAB"), {}, GREY),
    "animated.gif": (filled("RGB", RED), {"save_all": True, "append_images": [filled("RGB", GREY)]}, RED),
    "profile.png": (filled("L", 55), {"icc_profile": linear_grey_profile()}, GREY),
    "bad-profile.jpg": (filled("RGB", GREY), {"icc_profile": b"nonsense"}, GREY),
    "bad-exif.jpg": (filled("RGB", GREY), {"exif": b"Exif\0\0nonsense"}, GREY),
}


@pytest.mark.parametrize("name", SHOWN)
def test_an_image_looks_as_a_viewer_shows_it(tmp_path, name):
    image, options, shown = SHOWN[name]
    image.save(tmp_path / name, **options)
    pixels = decode(tmp_path / name, 4)
    assert (pixels.shape, pixels.dtype) == ((4, 4, 3), np.uint8)
    assert np.abs(pixels.astype(int) - shown).max() <= 2


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_exif_rotation_is_applied_once(tmp_path, suffix):
    upright = Image.new("RGB", (32, 48))
    upright.paste("white", (0, 0, 32, 24))
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90, expand=True).save(file := tmp_path / f"turned{suffix}", exif=exif)
    pixels = decode(file, 8)
    assert pixels[:3].min() > 240 and pixels[5:].max() < 15


def test_an_srgb_jpeg_gives_exactly_pillows_pixels(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    noise = np.random.default_rng(0).integers(0, 256, (20, 24, 3), np.uint8)
    Image.fromarray(noise).save(file := tmp_path / "photo.jpg", icc_profile=profile)
    with Image.open(file) as image:
        assert np.array_equal(decode(file, 16), image.resize((16, 16), Image.Resampling.BILINEAR))


def png_header(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + picture(0)[24:29]
    return picture(0)[:12] + header + struct.pack(">I", zlib.crc32(header)) + picture(0)[33:]


@pytest.mark.parametrize("side", [9000, 12000, 60000])
def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path, side):
    index = build_index(Images([put(tmp_path / "vast.png", png_header(side, side))], ["a"]))
    with pytest.raises(InputError, match=r"vast\.png.*80,000,000 pixels"):
        ensure_pixels(index, 8)


def test_office_homes_largest_image_is_read(tmp_path):
    Image.new("L", (6500, 4900), 128).save(tmp_path / "large.jpg")
    assert (decode(tmp_path / "large.jpg", 8) == 128).all()


def test_every_damaged_file_is_named_at_once_and_nothing_is_cached(tmp_path, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    Image.effect_noise((64, 64), 60).save(whole := put(tmp_path / "cat/whole.jpg", ""))
    put(tmp_path / "cat/half.jpg", whole.read_bytes()[: whole.stat().st_size // 2])
    put(tmp_path / "cat/empty.png", "")
    put(tmp_path / "cat/page.jpg", "<html>")
    put(tmp_path / "cat/phone.heic", "ftypheic")
    index = build_index(read_class_folders(tmp_path))
    with pytest.raises(InputError) as error:
        ensure_pixels(index, 8)
    lines = str(error.value).splitlines()[1:]
    expected = ["empty.png: the file is empty", "half.jpg: image file is truncated", "page.jpg: it is", "phone.heic"]
    assert all(part in line for part, line in zip(expected, lines, strict=True))
    assert not list(pixels_path(index.key, 8).parent.glob(f"*{index.key}*.npy"))
    assert ImageFile.LOAD_TRUNCATED_IMAGES
