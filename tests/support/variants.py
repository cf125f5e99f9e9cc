"""Variants, by way of the real loader."""

from pathlib import Path

from orchestrator import matrix

SHIPPED = Path(__file__).parents[2] / "matrix.yaml"


def load_one(directory, image, rest=""):
    """The variant of an image whose keys are written on one line, and the file's sites."""
    path = directory / "matrix.yaml"
    path.write_text(f"version: 1\nimages:\n  x: {{{image}}}\n{rest}")
    loaded = matrix.load(path)
    (variant,) = matrix.select(loaded, (), pins={}, everything=False, site=None)
    return variant, loaded.sites


def shipped(image):
    loaded = matrix.load(SHIPPED)
    return matrix.select(loaded, (image,), pins={}, everything=False, site=None), loaded.sites
