# tf-rocm-python3.11-rocm6.1.3-tensorflow2.15.0
# Written by 'orch render': edit the matrix file, not this one. To build it with no orch, run this
# in the folder of the matrix file:
#   docker build --file containers/tf-rocm-python3.11-rocm6.1.3-tensorflow2.15.0/Dockerfile --tag tf-rocm-python3.11-rocm6.1.3-tensorflow2.15.0 .

ARG BASE=debian:13-slim
ARG BUILDER_BASE=ubuntu:22.04

FROM ${BASE} AS installers
SHELL ["/bin/sh", "-ec"]
COPY containers/scripts /.orch

RUN /.orch/fetch-installers

FROM ${BUILDER_BASE} AS builder
USER root
WORKDIR /
SHELL ["/bin/sh", "-ec"]
COPY containers/scripts /.orch
COPY --from=installers /installers /.orch

ENV PATH="/opt/env/bin${PATH:+:$PATH}"
ENV PYTHONNOUSERSITE="1"

RUN /.orch/rocm-install https://repo.radeon.com/rocm 6.1.3 jammy all rocm-dev rocm-libs

RUN /.orch/apt-install build-essential ca-certificates git libatomic1 libdrm-amdgpu1 libdrm2 \
    libdw1 libelf1 libnuma1 libstdc++6 libtinfo6 libxml2 libzstd1 patchelf rsync unzip xxd zip \
    zlib1g

COPY containers/tf-rocm-python3.11-rocm6.1.3-tensorflow2.15.0/builder-conda.txt /.orch/
RUN /.orch/conda-install /.orch/builder-conda.txt

COPY containers/tf-rocm-python3.11-rocm6.1.3-tensorflow2.15.0/builder-stack.txt /.orch/
RUN /.orch/pip-install --no-deps -r /.orch/builder-stack.txt

ENV ROCM_PATH="/opt/rocm"
ENV LLVM_PATH="/opt/rocm/llvm"
ENV LD_LIBRARY_PATH="/opt/rocm/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
ENV PATH="${PATH:+$PATH:}/opt/rocm/bin"

RUN /.orch/bazel-install https://github.com/bazelbuild/bazel/releases/download 6.1.0

RUN /.orch/git-checkout https://github.com/ROCm/tensorflow-upstream r2.15-rocm-enhanced \
    /src/tensorflow

ENV PYTHON_BIN_PATH="/opt/env/bin/python"
ENV USE_DEFAULT_PYTHON_LIB_PATH="1"
ENV CC_OPT_FLAGS="-mavx -Wno-sign-compare"
ENV TF_NEED_CUDA="0"
ENV TF_NEED_ROCM="1"
ENV TF_NEED_CLANG="0"
ENV TF_DOWNLOAD_CLANG="0"
ENV TF_SET_ANDROID_WORKSPACE="0"
ENV TF_PYTHON_VERSION="3.11"
ENV ROCM_TOOLKIT_PATH="/opt/rocm"
ENV TF_ROCM_AMDGPU_TARGETS="gfx90a"
ENV HCC_AMDGPU_TARGET="gfx90a"

RUN /.orch/tensorflow-build /src/tensorflow /opt/wheels build_pip_package --config=opt \
    --config=rocm --local_ram_resources=@MEGABYTES@ --local_cpu_resources=@CPUS@

FROM ${BASE}
SHELL ["/bin/sh", "-ec"]
COPY containers/scripts /.orch
COPY --from=installers /installers /.orch

ENV PATH="/opt/env/bin${PATH:+:$PATH}"
ENV PYTHONNOUSERSITE="1"

RUN /.orch/apt-install libatomic1 libdrm-amdgpu1 libdrm2 libdw1 libelf1 libnuma1 libstdc++6 \
    libtinfo6 libxml2 libzstd1 zlib1g

COPY containers/tf-rocm-python3.11-rocm6.1.3-tensorflow2.15.0/conda.txt /.orch/
RUN /.orch/conda-install /.orch/conda.txt

COPY containers/tf-rocm-python3.11-rocm6.1.3-tensorflow2.15.0/stack.txt /.orch/
RUN /.orch/pip-install --no-deps -r /.orch/stack.txt

RUN mkdir -p /opt/rocm

RUN ln -s /opt/env/lib/libcholmod.so.3 /opt/env/lib/libsuitesparseconfig.so.5 /usr/local/lib/ && ldconfig

ENV ROCM_PATH="/opt/rocm"
ENV LLVM_PATH="/opt/rocm/llvm"
ENV LD_LIBRARY_PATH="/opt/rocm/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
ENV PATH="${PATH:+$PATH:}/opt/rocm/bin"

COPY --from=builder /opt/wheels /opt/wheels

RUN /.orch/wheel-install /opt/wheels 'numpy>=1.23.5,<2'

RUN rm -rf /.orch

LABEL org.orch.id="tf-rocm-python3.11-rocm6.1.3-tensorflow2.15.0"
LABEL org.orch.python="3.11"
LABEL org.orch.rocm="6.1.3"
LABEL org.orch.tensorflow="2.15"
LABEL org.orch.rocm-from="host"
LABEL org.orch.tensorflow-from="source"
LABEL org.orch.gpus="gfx90a"
