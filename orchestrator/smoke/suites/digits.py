"""Provides the classifier's data: MNIST, or generated images of the same shape in ten classes."""

import gzip
import os
import re
import struct
import zlib
from typing import Any, NamedTuple

from harness import Failure, require, sample

CLASSES = 10
MNIST_FILES = ("train-images", "train-labels", "t10k-images", "t10k-labels")


class Data(NamedTuple):
    name: str
    train_images: Any  # one row of float32 for each image
    train_labels: Any
    test_images: Any
    test_labels: Any


def generated() -> Data:
    """Generate noisy copies of ten patterns, with enough noise that one epoch is not sufficient."""
    import numpy

    labels = numpy.random.RandomState(1).randint(CLASSES, size=5120)
    images = 0.1 * sample(CLASSES, 784, seed=2)[labels] + 0.4 * sample(len(labels), 784, seed=3)
    return Data("generated data", images[:4096], labels[:4096], images[4096:], labels[4096:])


def mnist(directory: str) -> Data:
    arrays = [_read(directory, stem) for stem in MNIST_FILES]
    for index in (0, 2):
        images, labels = arrays[index : index + 2]
        fits = images.ndim == 3 and labels.shape == images.shape[:1] and labels.max() < CLASSES
        require(fits, f"{MNIST_FILES[index + 1]} does not hold one digit for each of {MNIST_FILES[index]}")
        arrays[index] = images.reshape(len(images), -1).astype("float32") / 255
    return Data("MNIST", *arrays)


def _read(directory: str, stem: str) -> Any:
    import numpy

    names = [
        name for name in sorted(os.listdir(directory)) if re.fullmatch(stem + r".idx\d-ubyte(\.gz)?", name)
    ]
    require(names, f"{directory} has no {stem}-idx*-ubyte file")
    with open(os.path.join(directory, names[0]), "rb") as stream:
        content = stream.read()
    try:
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        kind, rank = struct.unpack_from(">3sB", content)
        require(kind == b"\0\0\x08", f"{names[0]} is not an idx file of bytes")
        shape = struct.unpack_from(f">{rank}I", content, 4)
        return numpy.frombuffer(content, "uint8", offset=4 + 4 * rank).reshape(shape)
    except (EOFError, OSError, ValueError, struct.error, zlib.error) as error:
        raise Failure(f"{names[0]} is damaged: {error}") from None
