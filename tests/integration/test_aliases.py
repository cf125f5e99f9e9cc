"""A dependency on a package's usual name must not install it over a build that has another name."""

import pytest

from orchestrator.errors import OrchError
from tests.support.dated_index import upload
from tests.support.pip_locks import locked
from tests.support.private_index import private_server


@pytest.fixture(scope="module")
def environ(host, tmp_path_factory):
    served = tmp_path_factory.mktemp("served")
    for name, version, *needs in (
        ("tensorflow", "2.19.1", "for_cuda"),
        ("tensorflow", "2.22.1", "for_cuda"),
        ("tensorflow_cpu", "2.19.1"),
        ("tensorflow_rocm", "2.19.1.600"),
        ("for_cuda", "1"),
        ("tf_keras", "2.19.0", "tensorflow>=2.19,<2.20"),
        ("tf_keras", "2.22.0", "tensorflow>=2.22,<2.23"),
        ("torch", "2.9.1", "triton-rocm==3.5.1"),
        ("triton_rocm", "3.5.1"),
        ("triton", "3.9.0"),
        ("liger", "1", "triton>=2.3"),
        ("onnxruntime", "1.17.0"),
        ("onnxruntime", "1.20.0"),
        ("onnxruntime_gpu", "1.17.0"),
        ("onnxruntime_gpu", "1.20.0"),
        ("whisper", "1", "onnxruntime<1.18"),
        ("cupy_cuda11x", "13.0.0"),
        ("cupy_cuda12x", "13.0.0"),
        ("filters", "1", "cupy-cuda11x"),
    ):
        upload(served, name, version, None, *needs)
    with private_server(served) as address:
        yield {**host.environ, "UV_INDEX_URL": f"http://{address}/simple"}


KERAS = {"tf-keras": "2.19.0"}
CASES = {
    "a base's framework": ({"base": {"tensorflow-rocm": "2.19.1"}, "pip": ["tf-keras"]}, KERAS),
    "the usual name itself": ({"base": {"tensorflow-rocm": "2.19.1"}, "pip": ["tensorflow"]}, {}),
    "a base's Triton": ({"base": {"pytorch-triton": "3.3.0+git96316ce5"}, "pip": ["liger"]}, {"liger": "1"}),
    "an axis": (
        {"stack": ("tensorflow-rocm==2.19.1.600",), "pip": ["tf-keras"]},
        {"tensorflow-rocm": "2.19.1.600", **KERAS},
    ),
    "an axis's dependency": (
        {"stack": ("torch==2.9.1",), "pip": ["liger"]},
        {"torch": "2.9.1", "triton-rocm": "3.5.1", "liger": "1"},
    ),
    "a source build": (
        {"matrix": {"tensorflow": "2.19.1"}, "from": {"tensorflow": "source"}, "pip": ["tf-keras"]},
        KERAS,
    ),
    "the user's CPU build": ({"pip": ["tensorflow-cpu", "tf-keras"]}, {"tensorflow-cpu": "2.19.1", **KERAS}),
    "a bound on the usual name": (
        {"pip": ["onnxruntime-gpu", "whisper"]},
        {"onnxruntime-gpu": "1.17.0", "whisper": "1"},
    ),
    "another GPU build": ({"pip": ["cupy-cuda12x", "filters"]}, {"cupy-cuda12x": "13.0.0", "filters": "1"}),
    "one build alone": ({"pip": ["liger"]}, {"liger": "1", "triton": "3.9.0"}),
    "a GPU build over the base's CPU build": (
        {"base": {"onnxruntime": "1.17.0"}, "pip": ["onnxruntime-gpu"]},
        {"onnxruntime-gpu": "1.20.0"},
    ),
    "both by name": (
        {"pip": ["onnxruntime", "onnxruntime-gpu"]},
        {"onnxruntime": "1.20.0", "onnxruntime-gpu": "1.20.0"},
    ),
}


@pytest.mark.parametrize(("keys", "expected"), CASES.values(), ids=CASES)
def test_one_build_stays(environ, tmp_path, keys, expected):
    assert locked(tmp_path, environ, **keys) == expected


def test_a_package_that_needs_another_release_is_an_error(environ, tmp_path):
    with pytest.raises(OrchError) as raised:
        locked(tmp_path, environ, base={"tensorflow-rocm": "2.19.1"}, pip=["tf-keras==2.22.0"])
    assert "tensorflow-rocm, which counts as tensorflow 2.19.1" in raised.value.fix
