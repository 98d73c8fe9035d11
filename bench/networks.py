#!/usr/bin/env python3
"""Writes int8 networks with random weights, whose shapes no kernel was tuned on."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

layers = tf.keras.layers


def conv(x: Any, channels: int, taps: Any = 1, stride: int = 1, activation: Any = "relu") -> Any:
    return layers.Conv2D(channels, taps, stride, "same", activation=activation)(x)


def depthwise(x: Any, taps: Any, stride: int = 1) -> Any:
    return layers.DepthwiseConv2D(taps, stride, "same", activation="relu")(x)


def separable(x: Any) -> Any:
    x = conv(x, 13, 3, 2)
    for channels, taps, stride in (27, 3, 1), (45, 5, 2), (45, 3, 1), (91, 5, 2), (150, 3, 2):
        x = conv(depthwise(x, taps, stride), channels)
    return x


def inverted(x: Any) -> Any:
    x = conv(x, 20, 5, 2)
    for channels, taps, stride in (20, 3, 1), (36, 5, 2), (36, 7, 1), (58, 3, 2), (58, 5, 1):
        y = depthwise(conv(x, 5 * x.shape[-1]), taps, stride)
        y = conv(y, channels, activation=None)
        x = x + y if x.shape == y.shape else y
    return x


def residual(x: Any) -> Any:
    for channels in 11, 22, 50:
        x = conv(x, channels, 3, 2)
        x = layers.ReLU()(x + conv(conv(x, channels, 3), channels, 3, activation=None))
    return x


def pooled(x: Any) -> Any:
    for channels, taps in (10, 5), (30, 5), (70, 3):
        x = layers.MaxPooling2D()(conv(x, channels, taps))
    return x


def temporal(x: Any) -> Any:
    for channels, taps in (48, 11), (72, 7), (100, 9):
        x = conv(depthwise(conv(x, channels, (3, 1)), (taps, 1)), channels)
    return x


NETWORKS: dict[str, tuple[Callable[[Any], Any], tuple[int, int, int]]] = {
    "separable": (separable, (120, 90, 3)),
    "inverted": (inverted, (150, 150, 3)),
    "residual": (residual, (75, 100, 1)),
    "pooled": (pooled, (60, 60, 3)),
    "temporal": (temporal, (101, 1, 40)),
}


def quantize(build: Callable[[Any], Any], shape: tuple[int, int, int]) -> bytes:
    tf.keras.utils.set_random_seed(0)
    image = tf.keras.Input(shape, batch_size=1)
    scores = layers.Dense(21)(layers.GlobalAveragePooling2D()(build(image)))
    samples = np.random.default_rng(0).uniform(-1, 1, (4, 1, *shape)).astype(np.float32)
    converter = tf.lite.TFLiteConverter.from_keras_model(tf.keras.Model(image, scores))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([sample] for sample in samples)
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return bytes(converter.convert())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, (build, shape) in NETWORKS.items():
        (folder / f"{name}.tflite").write_bytes(quantize(build, shape))


if __name__ == "__main__":
    main()
