load("@local_config_cuda//cuda:build_defs.bzl", "cuda_default_copts", "if_cuda")
load("@local_config_rocm//rocm:build_defs.bzl", "if_rocm", "rocm_default_copts")

cc_binary(
    name = "kernel.so",
    srcs = ["kernel.cc"],
    copts = cuda_default_copts() + rocm_default_copts(),
    linkshared = True,
    deps = if_cuda([
        "@local_config_cuda//cuda:cuda_headers",
        "@local_config_cuda//cuda:cudart_static",
        "@local_config_cuda//cuda:cudnn_header",
        "@local_config_cuda//cuda:cupti_headers",
    ]) + if_rocm(["@local_config_rocm//rocm:rocm_headers"]),
)

# Lists the architectures that the library really has code for.
genrule(
    name = "architectures",
    srcs = ["kernel.so"],
    outs = ["library.txt"],
    cmd = if_cuda("/usr/local/cuda/bin/cuobjdump --list-elf $<", "grep -ao 'amdhsa--gfx[0-9a-f]*' $<") +
          " | grep -oE '(gfx|sm_)[0-9a-f]+' | sort -u > $@",
)

genrule(
    name = "build_pip_package_rule",
    srcs = ["library.txt", "package.py"] + if_cuda([
        # Other parts of TensorFlow need these, so every file must be where the rule expects it.
        "@local_config_cuda//cuda:cublas-include",
        "@local_config_cuda//cuda:cuda-bin",
        "@local_config_cuda//cuda:cuda-nvvm",
    ]),
    outs = ["build_pip_package"],
    cmd = """echo '#!/bin/sh
exec python $(location package.py) $(location library.txt) "$$@"' > $@""",
    executable = True,
)
