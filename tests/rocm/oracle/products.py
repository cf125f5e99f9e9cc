"""Runs inside a JAX image. It multiplies matrices of each type given, and prints the largest errors as JSON.

The entries are small integers, so every type holds the exact product. The size is not a multiple of
rocBLAS's tiles, so that its kernels take their paths for edges.
"""

import json
import sys

import jax
import numpy

SIZE = 50


def error_of(kind):
    left, right = numpy.random.default_rng(0).integers(-2, 3, (2, SIZE, SIZE))
    if kind.startswith("complex"):
        left, right = left + 1j * right, right - 1j * left.T
    factors = [jax.device_put(matrix.astype(kind), jax.devices("gpu")[0]) for matrix in (left, right)]
    product = jax.lax.dot(*factors, preferred_element_type="int32" if kind == "int8" else None)
    return abs(numpy.asarray(product).astype(complex) - left @ right).max()


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print(json.dumps({kind: error_of(kind) for kind in sys.argv[1:]}))
