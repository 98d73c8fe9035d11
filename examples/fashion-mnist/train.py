"""Trains the example's classifier, and writes it and its samples into this folder.

Needs TensorFlow 2.19 and Debian's package `dataset-fashion-mnist`.
"""

import gzip
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

DATASET = Path("/usr/share/datasets/fashion-mnist")
FOLDER = Path(__file__).parent
EPOCHS, BATCH = 3, 64
CALIBRATION_SAMPLES, TEST_SAMPLES = 200, 300


def load(part: str) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    def read(name: str, header_bytes: int) -> NDArray[np.uint8]:
        data = gzip.decompress((DATASET / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header_bytes)

    return read("images-idx3", 16).reshape(-1, 28, 28, 1), read("labels-idx1", 8)


def build() -> Any:
    layers = tf.keras.layers

    def block(x: Any, layer: Any) -> Any:
        return layers.ReLU(6)(layers.BatchNormalization(momentum=0.9)(layer(x)))

    image = layers.Input((28, 28, 1), batch_size=None, name="image")
    x = block(image, layers.Conv2D(16, 3, 2, "same", use_bias=False))
    for stride, channels in [(1, 32), (2, 64), (1, 64), (2, 128)]:
        x = block(x, layers.DepthwiseConv2D(3, stride, "same", use_bias=False))
        x = block(x, layers.Conv2D(channels, 1, use_bias=False))
    x = layers.GlobalAveragePooling2D()(x)
    return tf.keras.Model(image, layers.Dense(10, "softmax", name="scores")(x))


def main() -> None:
    tf.keras.utils.set_random_seed(1)
    (images, labels), (test_images, test_labels) = load("train"), load("t10k")

    # The model takes pixels from 0 to 255; the first batch normalization absorbs their scale.
    model = build()
    rate = tf.keras.optimizers.schedules.CosineDecay(0.01, EPOCHS * len(images) // BATCH)
    loss = "sparse_categorical_crossentropy"
    model.compile(tf.keras.optimizers.Adam(rate), loss, metrics=["accuracy"])
    model.fit(images.astype(np.float32), labels, BATCH, EPOCHS, verbose=2)
    model.evaluate(test_images.astype(np.float32), test_labels, 500, verbose=2)

    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    (FOLDER / "classifier.tflite").write_bytes(converter.convert())
    np.savez_compressed(FOLDER / "calibration.npz", image=images[:CALIBRATION_SAMPLES])
    records = np.column_stack([test_labels, test_images.reshape(len(test_images), -1)])
    (FOLDER / "test.bin").write_bytes(records[:TEST_SAMPLES].tobytes())


if __name__ == "__main__":
    main()
