"""Runs inside an image. It evaluates C expressions on the GPU and on the CPU, and prints where they differ.

Its argument is a JSON list of [type, expression, uniform]. It prints a JSON list with, for each, the
instructions that clang chose and the first differences.
"""

import ctypes
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy

COUNT = 1024
CLANG = "/opt/rocm/debian/llvm-21/bin/clang"
OPTIONS = ("-O2", "-fwrapv", "-ffp-contract=off", "-fno-math-errno", "-nostdlib", "-w", "-fPIC")
FOR_GPU = ("--target=amdgcn-amd-amdhsa", "-mcpu=gfx90a", "-nogpulib")
FOR_CPU = ("-march=x86-64-v3", "-shared", "-fuse-ld=lld")
PRELUDE = Path(__file__).with_name("prelude.h")


def inputs_of(kind):
    """Returns a, b and c. They mix edge cases, moderate values and random bits."""
    dtype = numpy.dtype(f"{kind[0]}{int(kind[1:]) // 8}")
    random = numpy.random.default_rng(0)
    if dtype.kind == "f":
        limits = numpy.finfo(dtype)
        edges = [0.0, -0.0, 1, -1, 0.5, 2.5, numpy.inf, -numpy.inf, numpy.nan, limits.max, limits.tiny / 4]
        moderate = random.normal(0, 50, (3, COUNT)).astype(dtype)
    else:
        limits = numpy.iinfo(dtype)
        edges = [0, 1, 31, 32, limits.min, limits.max, limits.max // 2, limits.max // 2 + 1]
        moderate = random.integers(-100, 100, (3, COUNT)).astype(dtype)
    noise = numpy.frombuffer(random.bytes(3 * COUNT * dtype.itemsize), dtype).reshape(3, COUNT)
    noise = numpy.where(noise == noise, noise, moderate)  # Signalling NaNs are not modelled.
    choices = random.choice(numpy.array(edges, dtype), (3, COUNT)), moderate, noise
    return numpy.choose(random.integers(3, size=(3, COUNT)), choices)


def compile_all(cases, directory):
    """Returns the GPU's assembly, and leaves gpu.so and cpu.so in the directory."""
    lines = [
        f"CASE(case{number}, {kind}, {int(uniform)}, ({expression}))\n"
        for number, (kind, expression, uniform) in enumerate(cases)
    ]
    (directory / "cases.c").write_text(f'#define COUNT {COUNT}\n#include "{PRELUDE}"\n{"".join(lines)}')
    for arguments in (
        (*FOR_GPU, "-S", "cases.c", "-o", "gpu.s"),
        (*FOR_GPU, "gpu.s", "-o", "gpu.so"),
        (*FOR_CPU, "cases.c", "-o", "cpu.so"),
    ):
        subprocess.run([CLANG, *OPTIONS, *arguments], cwd=directory, check=True)
    return (directory / "gpu.s").read_text()


class Gpu:
    def __init__(self, code):
        self._hip = ctypes.CDLL("libamdhip64.so")
        self._module, self._inputs, self._results = (ctypes.c_void_p() for _ in range(3))
        self._call("hipModuleLoad", ctypes.byref(self._module), bytes(code))
        for buffer in (self._inputs, self._results):
            self._call("hipMalloc", ctypes.byref(buffer), ctypes.c_size_t(3 * 8 * COUNT))

    def _call(self, name, *arguments):
        if status := getattr(self._hip, name)(*arguments):
            sys.exit(f"{name} returned {status}")

    def evaluate(self, name, inputs, uniform):
        kernel, results = ctypes.c_void_p(), numpy.zeros(COUNT, "u8")
        self._call("hipModuleGetFunction", ctypes.byref(kernel), self._module, name.encode())
        self._call("hipMemcpyHtoD", self._inputs, inputs.ctypes, ctypes.c_size_t(inputs.nbytes))
        arguments = (ctypes.c_void_p * 2)(ctypes.addressof(self._inputs), ctypes.addressof(self._results))
        size = 1 if uniform else 64
        self._call("hipModuleLaunchKernel", kernel, COUNT // size, 1, 1, size, 1, 1, 0, None, arguments, None)
        self._call("hipMemcpyDtoH", results.ctypes, self._results, ctypes.c_size_t(results.nbytes))
        return results


def compare(cases, directory):
    assembly = compile_all(cases, directory)
    gpu, cpu = Gpu(directory / "gpu.so"), ctypes.CDLL(str(directory / "cpu.so"))
    for number, (kind, _, uniform) in enumerate(cases):
        name, inputs, expected = f"case{number}", inputs_of(kind), numpy.zeros(COUNT, "u8")
        cpu[name](inputs.ctypes, expected.ctypes)
        found = gpu.evaluate(name, inputs, uniform)
        code = re.search(rf"^{name}:.*?^\.Lfunc_end", assembly, re.M | re.S)[0]
        yield {
            "instructions": re.findall(r"^\t([a-z]\w+?)(?:_e32|_e64)?\b", code, re.M),
            "differences": [
                f"{inputs[:, index]} gave {found[index]:#x}, not {expected[index]:#x}"
                for index in numpy.flatnonzero(found != expected)[:5]
            ],
        }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(list(compare(json.loads(sys.argv[1]), Path(scratch)))))
