"""Every form of data gives the same samples."""

import numpy as np
import pytest
import tensorflow as tf
from small_models import Model

from tools import qopt, qopt_error


def copier(folder, shape):
    model = Model(x=shape)
    return model.save(folder / "copy.mlir", model.op("neg", "y", shape, model.inputs["x"]))


def read(model, data):
    qopt("run", model, "--input", data, "-o", model.with_name("out.npy"))
    return -np.load(model.with_name("out.npy"))


def test_arrays_and_raw_files(tmp_path):
    model = copier(tmp_path, (1, 3, 2))
    x = np.arange(24, dtype=np.float32).reshape(4, 1, 3, 2)
    np.save(tmp_path / "double.npy", x.astype(np.float64))
    np.save(tmp_path / "fortran.npy", np.asfortranarray(x))
    np.save(tmp_path / "big.npy", x[:, 0].astype(">f4"))
    np.savez(tmp_path / "half.npz", other=x.astype(np.float16))
    np.savez_compressed(tmp_path / "packed.npz", labels=np.arange(4), x=x.astype(np.uint8))
    (tmp_path / "raw files").mkdir()
    for number, sample in enumerate(x):
        sample.tofile(tmp_path / "raw files" / f"{number}.bin")
    (tmp_path / "raw files" / "notes.txt").write_text("stray")
    names = "".join(f"raw files/{number}.bin\r\n" for number in range(4))
    (tmp_path / "list.txt").write_bytes(names.encode("utf-8-sig"))
    for data in set(tmp_path.iterdir()) - {model}:
        np.testing.assert_array_equal(read(model, data), x, err_msg=data.name)


def test_images(tmp_path):
    model, folder = copier(tmp_path, (1, 4, 4, 3)), tmp_path / "images"
    folder.mkdir()
    for name, pixel in {"a.PNG": [10, 20, 30, 255], "b.png": [70]}.items():
        image = np.tile(np.uint8(pixel), (8, 12, 1))
        (folder / name).write_bytes(tf.io.encode_png(image).numpy())
    (folder / "c.jpg").write_bytes(tf.io.encode_jpeg(np.full((8, 8, 3), 128, np.uint8)).numpy())
    expected = np.float32([[10, 20, 30], [70] * 3, [128] * 3]).reshape(3, 1, 1, 1, 3)
    np.testing.assert_allclose(read(model, folder), np.broadcast_to(expected, (3, 1, 4, 4, 3)))

    flags = ["--image-mean=10,20,30", "--image-std=2", "--image-size=6", "--method=minmax"]
    text = qopt("quantize", model, "--calib", folder, *flags, "--keep-ranges", "-o", "-")
    assert "qopt.range = array<f64: 0.000000e+00, 5.900000e+01>" in text


@pytest.mark.parametrize(
    "array, cut, message",
    [
        (np.zeros((4, 2, 3)), 0, "has the shape [4, 2, 3], but expected [N] followed by [1, 3, 2]"),
        (np.zeros((0, 3, 2)), 0, "has no samples"),
        (np.zeros((4, 3, 2)), 5, "the data ends early"),
        (np.full((4, 3, 2), "a"), 0, "is not a plain number"),
    ],
)
def test_bad_arrays(array, cut, message, tmp_path):
    data, result = tmp_path / "x.npy", tmp_path / "q.mlir"
    np.save(data, array)
    data.write_bytes(data.read_bytes()[: -cut or None])
    model = copier(tmp_path, (1, 3, 2))
    assert message in qopt_error("quantize", model, "--calib", data, "-o", result)
    assert not result.exists()
