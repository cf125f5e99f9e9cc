"""The suites by themselves, as someone with no orch starts them, on the real frameworks and the CPU."""

import gzip
import random
import struct

import pytest

from tests.support.suites import environment, having, run


@pytest.fixture(scope="module")
def jax(host, tmp_path_factory):
    return environment(tmp_path_factory.mktemp("jax"), host, "jax==0.4.35", "jaxlib==0.4.35")


def write_mnist(directory):
    """Files in MNIST's format, half of them gzipped. Class n has a bright row n."""
    chance = random.Random(0)
    for stem, count, pack in (("train", 1280, gzip.compress), ("t10k", 100, bytes)):
        labels = bytes(chance.randrange(10) for _ in range(count))
        pixels = b"".join(bytes(28 * label) + b"\xff" * 28 + bytes(28 * (27 - label)) for label in labels)
        suffix = ".gz" if pack is gzip.compress else ""
        (directory / f"{stem}-images-idx3-ubyte{suffix}").write_bytes(
            pack(struct.pack(">4I", 0x803, count, 28, 28) + pixels)
        )
        (directory / f"{stem}-labels-idx1-ubyte{suffix}").write_bytes(
            pack(struct.pack(">2I", 0x801, count) + labels)
        )


def test_jax_passes_on_the_cpu_and_trains_on_mnist_files(jax, tmp_path):
    write_mnist(tmp_path)
    lines = run(jax, "--gpu=off", f"--mnist={tmp_path}", status=0)
    computed = ("jit", "grad", "solver", "fft", "random", "sparse", "convolution", "recurrent", "classifier")
    assert having(lines, "passed") == {"jax/import", *(f"jax/cpu/{name}" for name in computed)}
    assert having(lines, "skipped") >= {f"jax/gpu/{name}" for name in computed}
    assert "1.000 after 10 epochs on MNIST" in lines["jax/cpu/classifier"]


def test_jax_fails_when_it_falls_back_to_the_cpu(jax):
    lines = run(jax, "--vendor=amd", status=1)
    assert having(lines, "failed") == {"jax/plugin", "jax/gpu/devices", "jax/load", "jax/compile"}
    assert having(lines, "passed") == {"jax/import"}


def test_a_framework_that_is_meant_for_the_cpu_is_tested_there_in_a_gpu_image(jax):
    lines = run(jax, "--vendor=amd", "--cpu-only=jax", status=0)
    assert "jax/cpu/jit" in having(lines, "passed")
    assert "not for the image's GPUs" in lines["jax/gpu/devices"]


def test_jax_fails_on_wrong_answers_and_damaged_data(jax, tmp_path):
    write_mnist(tmp_path)
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 100, 28, 28))
    faults = """import jax
real = jax.lax.conv
jax.lax.conv = lambda *arguments: real(*arguments) * 1.02
jax.numpy.fft.fft = lambda signal: jax.numpy.asarray(signal) * float("nan")
"""
    lines = run(jax, "--gpu=off", f"--mnist={tmp_path}", before=faults, status=1)
    assert having(lines, "failed") == {"jax/cpu/convolution", "jax/cpu/fft", "jax/cpu/classifier"}
    assert "is damaged" in lines["jax/cpu/classifier"]


def test_the_collective_sums_over_several_devices(jax):
    """Four devices that XLA makes of the CPU stand in for GPUs."""
    only = (
        "import run, suite_jax, harness; run.SUITES = {'jax': harness.Suite('jax', (suite_jax.collective,))}"
    )
    lines = run(jax, "--gpu=off", before=only, status=0, XLA_FLAGS="--xla_force_host_platform_device_count=4")
    assert "a sum over 4 devices" in lines["jax/collective"]


def test_jax_parses_its_allocator_settings_without_a_gpu(jax):
    lines = run(jax, "--vendor=amd", status=1, XLA_PYTHON_CLIENT_ALLOCATOR="cuda_malloc_async")
    assert "XLA_PYTHON_CLIENT_ALLOCATOR='cuda_malloc_async'" in lines["jax/plugin"]
