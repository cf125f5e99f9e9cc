"""Tests PyTorch. Its ROCm builds also use the `torch.cuda` API."""

import importlib.util
import os
import shutil
from typing import Any

import preflight_pytorch
from harness import (
    CPU,
    DRAWS,
    TF32,
    Seen,
    Setting,
    Skip,
    Suite,
    agree,
    batch_norm_of,
    correlation_of,
    descent_of,
    linear_system,
    lstm_sample,
    normally_distributed,
    product_of,
    require_vendor,
    sample,
    sparse_sample,
)


def _tensor(setting: Setting, array: Any) -> Any:
    import torch

    return torch.tensor(array, device="cuda" if setting.gpu else "cpu")


def _place(result: Any) -> str:
    import torch

    return str(torch.cuda.get_device_name(result.device)) if result.is_cuda else CPU


def _compared(result: Any, expected: Any) -> Seen:
    return Seen(agree(result.detach().cpu().numpy(), expected, TF32), _place(result))


def backend(setting: Setting) -> Seen:
    import torch

    built_for = "amd" if getattr(torch.version, "hip", None) else "nvidia" if torch.version.cuda else None
    return require_vendor(setting, "PyTorch", built_for)


def devices(setting: Setting) -> Seen:
    import torch

    torch.cuda.init()  # unlike is_available, this reports what is wrong
    return Seen(f"{torch.cuda.device_count()} found", torch.cuda.get_device_name(0))


def product(setting: Setting) -> Seen:
    left, right = sample(256, 256), sample(256, 256, seed=1)
    return _compared(_tensor(setting, left) @ _tensor(setting, right), product_of(left, right))


def convolution(setting: Setting) -> Seen:
    import torch

    images, kernels = sample(2, 8, 16, 16), sample(8, 8, 3, 3, seed=1)
    result = torch.nn.functional.conv2d(_tensor(setting, images), _tensor(setting, kernels))
    return _compared(result, correlation_of(images, kernels))


def solver(setting: Setting) -> Seen:
    import torch

    matrix, column, solution = linear_system()
    return _compared(torch.linalg.solve(_tensor(setting, matrix), _tensor(setting, column)), solution)


def fft(setting: Setting) -> Seen:
    import numpy
    import torch

    signal = sample(1024)
    return _compared(torch.fft.fft(_tensor(setting, signal)), numpy.fft.fft(signal))


def random(setting: Setting) -> Seen:
    import torch

    torch.manual_seed(0)
    result = _tensor(setting, sample(DRAWS) * 0).normal_()
    return Seen(normally_distributed(result.cpu().numpy()), _place(result))


def sparse(setting: Setting) -> Seen:
    import torch

    left, right = sparse_sample(), sample(32, 8, seed=1)
    result = torch.sparse.mm(_tensor(setting, left).to_sparse(), _tensor(setting, right))
    return _compared(result, product_of(left, right))


def batch_norm(setting: Setting) -> Seen:
    """Normalize with a scale and a shift, without which PyTorch calls neither cuDNN nor MIOpen."""
    import torch

    images = sample(4, 8, 8, 8) * 2 + 1
    inputs = _tensor(setting, images)
    return _compared(torch.nn.BatchNorm2d(8, eps=1e-3).to(inputs.device)(inputs), batch_norm_of(images, 1e-3))


def recurrent(setting: Setting) -> Seen:
    import torch

    sequences, direct, hidden, expected = lstm_sample()
    layer, inputs = torch.nn.LSTM(8, 8, bias=False, batch_first=True), _tensor(setting, sequences)
    layer.load_state_dict({"weight_ih_l0": torch.tensor(direct.T), "weight_hh_l0": torch.tensor(hidden.T)})
    return _compared(layer.to(inputs.device)(inputs)[0], expected)


def special_function(setting: Setting) -> Seen:
    """Compute a Bessel function, whose GPU kernel is compiled by NVRTC or hipRTC when it is first used."""
    import numpy
    import torch

    points = sample(1000)
    return _compared(torch.special.i0(_tensor(setting, points)), numpy.i0(points))


def compiled(setting: Setting) -> Seen:
    """Run torch.compile, which needs Triton and a C compiler for a GPU, and a C++ compiler for the CPU."""
    import numpy
    import torch

    if not hasattr(torch, "compile"):
        raise Skip("it needs PyTorch 2")
    if setting.gpu and not importlib.util.find_spec("triton"):
        raise Skip("Triton is not installed")
    if setting.vendor is None and not shutil.which(os.environ.get("CXX", "g++")):
        raise Skip("the image has no C++ compiler")
    if setting.gpu and setting.vendor == "nvidia" and torch.cuda.get_device_capability() < (8, 0):
        raise Skip("Triton supports compute capability 8.0 and later")
    try:
        function = torch.compile(lambda x: torch.sin(x) * torch.exp(x))
    except RuntimeError as error:  # each release rejects Python versions newer than itself
        if "supported" not in str(error):
            raise
        raise Skip(str(error)) from None
    points = sample(1000)
    return _compared(function(_tensor(setting, points)), numpy.sin(points) * numpy.exp(points))


def optimiser(setting: Setting) -> Seen:
    import torch

    inputs, wanted, start = sample(64, 32), sample(64, 8, seed=1), sample(32, 8, seed=2)
    weights = _tensor(setting, start).requires_grad_()
    descent = torch.optim.SGD([weights], lr=0.5)
    torch.nn.functional.mse_loss(_tensor(setting, inputs) @ weights, _tensor(setting, wanted)).backward()
    descent.step()
    return _compared(weights - _tensor(setting, start), descent_of(inputs, start, wanted, 0.5))


COMPUTATIONS = (
    *(product, solver, fft, random, sparse, convolution, batch_norm, recurrent),
    *(special_function, compiled, optimiser),
)
SUITE = Suite(
    "torch",
    general=(backend,),
    on_cpu=COMPUTATIONS,
    on_gpu=(devices, *COMPUTATIONS),
    preflight=(preflight_pytorch.load, preflight_pytorch.compile),
)
