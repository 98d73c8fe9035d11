"""Image files give the pixels that Pillow gives."""

import io
import itertools
import struct

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps
from test_data import copier, read

from tools import qopt_error

MODES = {
    "jpg": "RGB L CMYK",
    "png": "RGB RGBA L LA P 1",
    "bmp": "RGB RGBA L P 1",
    "webp": "RGB RGBA",
    "tif": "RGB RGBA L LA P 1 CMYK",
    "gif": "P L RGBA",
}


def draw(width, height, mode="RGB"):
    """Returns a picture with detail at a coarse and at a fine scale, and no symmetry."""
    random = np.random.default_rng([width, height])
    coarse, fine = (
        Image.fromarray(random.integers(256, size=(n, n, 3), dtype="u1")).resize((width, height))
        for n in (5, 60)
    )
    picture = Image.blend(coarse, fine, 0.3)
    if "A" in mode:
        picture.putalpha(fine.convert("L"))
    return picture.convert(mode)


def encode(picture, suffix, **options):
    file = io.BytesIO()
    picture.save(file, Image.registered_extensions()[f".{suffix}"], **options)
    return file.getvalue()


def read_files(folder, files, shape, *flags):
    """Returns what qopt makes of each file, by name."""
    (folder / "images").mkdir()
    for name, data in files.items():
        (folder / "images" / name).write_bytes(data)
    return dict(zip(sorted(files), read(copier(folder, shape), folder / "images", *flags),
                    strict=True))  # fmt: skip


def decode(data, mode="RGB"):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert(mode)


def fit(picture, width, height, size):
    """Resizes and crops as the usual preprocessing of ImageNet does."""
    w, h = (side * size // min(picture.size) for side in picture.size)
    w, h = max(w, width), max(h, height)
    x, y = picture.width / w, picture.height / h
    left, top = (w - width) // 2, (h - height) // 2
    right, bottom = min((left + width) * x, picture.width), min((top + height) * y, picture.height)
    return picture.resize((width, height), Image.BILINEAR, (left * x, top * y, right, bottom))


def test_formats(tmp_path):
    files = {
        f"{mode}.{suffix}": encode(draw(37, 21, mode), suffix)
        for suffix, modes in MODES.items()
        for mode in modes.split()
    }
    color, grey = draw(37, 21), draw(37, 21, "L")
    frames = {"save_all": True, "append_images": [ImageOps.mirror(color)]}
    files |= {f"frames.{suffix}": encode(color, suffix, **frames) for suffix in ("gif", "webp")}
    files |= {
        "progressive.JPEG": encode(color, "jpg", progressive=True),
        "padded.jpg": encode(color, "jpg").replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
        "keyed grey.png": encode(grey, "png", transparency=grey.getpixel((0, 0))),
        "keyed palette.png": encode(color.quantize(16), "png", bits=4, transparency=1),
        "lzw.tiff": encode(color, "tif", compression="tiff_lzw"),
        "big.tif": encode(color, "tif", big_tiff=True),
        "download": encode(color, "jpg"),
        "misnamed.jpg": encode(color, "webp"),
    }
    expected = {name: decode(data, "RGBA") for name, data in files.items()}
    # Pillow clips 16 bits in place of scaling them.
    deep = np.asarray(color, "u2") * 257
    files["deep.png"], expected["deep.png"] = tf.io.encode_png(deep).numpy(), color.convert("RGBA")
    files["deep.tif"] = encode(Image.fromarray(np.asarray(grey, "u2") * 257), "tif")
    expected["deep.tif"] = grey.convert("RGBA")
    for name, pixels in read_files(tmp_path, files, (21, 37, 4)).items():
        np.testing.assert_array_equal(pixels, expected[name], err_msg=name)


def test_bitmaps_with_masks_and_rows_that_go_down(tmp_path):
    def bitmap(depth, masks, rows):
        header = struct.pack("<IiiHHI20x4I52x", 108, 1, -2, 1, depth, 3, *masks)
        return b"BM" + struct.pack("<I4xI", 130, 122) + header + struct.pack("<2I", *rows)

    files = {
        "16.bmp": bitmap(16, [0xF800, 0x7E0, 0x1F, 0], [0xF81F, 0x7E0]),
        "32.bmp": bitmap(32, [0xFF, 0xFF00, 0xFF0000, 0xFF000000], [0x04030201, 0x08070605]),
    }
    pixels = read_files(tmp_path, files, (2, 1, 4))
    assert pixels["16.bmp"].ravel().tolist() == [255, 0, 255, 255, 0, 255, 0, 255]
    assert pixels["32.bmp"].ravel().tolist() == [1, 2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("size", [0, 19])
def test_photos_are_upright(size, tmp_path):
    files = {}
    for suffix, orientation in itertools.product(["jpg", "png", "webp", "tif"], range(1, 9)):
        exif = Image.Exif()
        exif[0x10F], exif[0x112], exif.endian = "maker", orientation, "<>"[orientation % 2]
        files[f"{orientation}.{suffix}"] = encode(draw(50, 31), suffix, exif=exif.tobytes())
    for name, pixels in read_files(tmp_path, files, (12, 16, 3), f"--image-size={size}").items():
        expected = fit(decode(files[name]), 16, 12, size)
        np.testing.assert_allclose(pixels, expected, atol=1, err_msg=name)


@pytest.mark.parametrize("size", [0, 20, 64])
def test_any_size_is_resized_as_by_pillow(size, tmp_path):
    sizes = [(1, 1), (1, 3024), (4032, 2), (3, 2), (56, 48), (384, 288), (333, 777), (2011, 1601)]
    files = {f"{w}x{h}.{suffix}": encode(draw(w, h), suffix)
             for w, h in sizes for suffix in ("jpg", "bmp")}  # fmt: skip
    for name, pixels in read_files(tmp_path, files, (48, 56, 3), f"--image-size={size}").items():
        # Pillow rounds between its two passes, and qopt decodes a large JPEG file at a fraction.
        most = 2 if name.endswith(".jpg") else 1
        expected = fit(decode(files[name]), 56, 48, size)
        np.testing.assert_allclose(pixels, expected, atol=most, err_msg=name)


@pytest.mark.parametrize("shape", [(5, 7), (1, 5, 7, 1), (1, 3, 5, 7)])
def test_channels(shape, tmp_path):
    picture, is_color = draw(7, 5), 3 in shape
    flags = ["--image-mean=1,2,3", "--image-std=2,4,8"] if is_color else []
    (pixels,) = read_files(tmp_path, {"a.png": encode(picture, "png")}, shape, *flags).values()
    expected = np.asarray(picture.convert("L"))
    if is_color:
        expected = np.moveaxis((np.asarray(picture) - [1, 2, 3]) / [2, 4, 8], 2, 0)
    np.testing.assert_array_equal(pixels, expected.reshape(shape))


def cut(suffix):
    data = encode(draw(64, 64), suffix)
    return data[: len(data) * 2 // 3]


BAD_FILES = {
    **{f"cut.{suffix}": (cut(suffix), "cannot read this") for suffix in MODES},
    "gap.jpg": (cut("jpg") + b"\xff\xd9", "premature end"),
    "empty.png": (b"", "not a JPEG, PNG, BMP, WebP, TIFF or GIF image"),
    "huge.bmp": (b"BM" + struct.pack("<12xIiiHH24x", 40, 1 << 15, 1 << 14, 1, 24), "more than"),
    "phone.HEIC": (b"\0\0\0\x18ftypheic", "convert them to JPEG"),
    "web.avif": (b"\0\0\0\x1cftypavif", "convert them to JPEG"),
    "camera.dng": (encode(draw(8, 8), "tif"), "convert them to JPEG"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_an_image_that_cannot_be_read_is_named(name, tmp_path):
    data, cause = BAD_FILES[name]
    (tmp_path / name).write_bytes(data)
    draw(8, 8).save(tmp_path / "a good one.png")
    model = copier(tmp_path, (4, 4, 3))
    (message,) = qopt_error("run", model, "--input=.", "-o", "y.npy", cwd=tmp_path).splitlines()
    assert name in message and cause in message


def test_a_broken_link_is_named(tmp_path):
    (tmp_path / "gone.jpg").symlink_to("nowhere")
    draw(8, 8).save(tmp_path / "a.png")
    model = copier(tmp_path, (4, 4, 3))
    assert "gone.jpg" in qopt_error("run", model, "--input=.", "-o", "y.npy", cwd=tmp_path)
