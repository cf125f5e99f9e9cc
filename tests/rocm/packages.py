"""Lists the Debian packages that make up each ROCm series, by suite."""

# These keep their names from one series to the next, so their versions are checked.
UNVERSIONED = """
    libhsa-runtime64-1 libmiopen1 librocsolver0 librocsparse1 librocfft0 libhipfft0 librocrand1 libhiprand1
"""
_SID = "rocminfo rocm-device-libs-21 libfmt11 libboost-atomic1.90.0 libboost-filesystem1.90.0"
# LLVM and what it links come from trixie, because sid's LLVM needs a libxml2 that a trixie image lacks.
_TRIXIE = "libedit2 libbsd0 libz3-4 libffi8"

PACKAGES = {
    "6": {
        "sid": f"""{UNVERSIONED} {_SID} libamdhip64-6 libhiprtc6 libhiprtc-builtins6 libamd-comgr3 librocblas4
            libhipblas2 libhipblaslt1 libhipsolver0 libhipsparse1 libroctx64-4 librocm-smi64-1
            libamdhip64-5""",
        "trixie-backports": "libllvm21 lld-21 clang-21 libclang-cpp21 libclang-common-21-dev",
        "trixie": f"{_TRIXIE} rocm-device-libs-17 librccl1 libamd-comgr2 libllvm17t64",
    },
    "7": {
        "experimental": f"""{UNVERSIONED} libamdhip64-7 libhiprtc7 libhiprtc-builtins7 libamd-comgr3
            librocblas5 libhipblas3 libhipblaslt1 libhipsolver1 libhipsolver-fortran1 libhipsparse4
            libhipsparselt0 libhipfftw0 librccl1 libroctx64-4 librocm-smi64-7 librocm-core1
            librocprofiler-register-0 rocm-device-libs-22""",
        "sid": f"{_SID} libgoogle-glog0v6t64",
        "trixie": f"{_TRIXIE} libllvm22 lld-22 libgflags2.2 libunwind8",
    },
}

# The LLVM release whose bitcode goes in amdgcn/bitcode. It must be no newer than the framework's own LLVM.
BITCODE = {"6": 17, "7": 21}
