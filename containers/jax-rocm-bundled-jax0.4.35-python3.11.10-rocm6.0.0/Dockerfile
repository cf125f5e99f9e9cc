# jax-rocm-bundled-jax0.4.35-python3.11.10-rocm6.0.0
# Written by 'orch render': edit the matrix file, not this one. To build it with no orch, run this
# in the folder of the matrix file:
#   docker build --file containers/jax-rocm-bundled-jax0.4.35-python3.11.10-rocm6.0.0/Dockerfile --tag jax-rocm-bundled-jax0.4.35-python3.11.10-rocm6.0.0 .

ARG INSTALLERS_BASE=debian:13-slim
ARG BASE=ubuntu:22.04

FROM ${INSTALLERS_BASE} AS installers
SHELL ["/bin/sh", "-ec"]
COPY containers/scripts /.orch

RUN /.orch/fetch-installers

FROM ${BASE}
USER root
WORKDIR /
SHELL ["/bin/sh", "-ec"]
COPY containers/scripts /.orch
COPY --from=installers /installers /.orch

ENV PATH="/opt/env/bin${PATH:+:$PATH}"
ENV PYTHONNOUSERSITE="1"

RUN /.orch/rocm-install https://repo.radeon.com/rocm 6.0 jammy gfx90a hip-runtime-amd hipblas \
    hipblaslt hipfft hipsolver hipsparse miopen-hip rccl rocblas rocm-device-libs rocm-llvm \
    rocrand rocsolver roctracer

RUN /.orch/apt-install libatomic1 libdrm-amdgpu1 libdrm2 libdw1 libelf1 libnuma1 libstdc++6 \
    libtinfo6 libxml2 libzstd1 zlib1g

COPY containers/jax-rocm-bundled-jax0.4.35-python3.11.10-rocm6.0.0/conda.txt /.orch/
RUN /.orch/conda-install /.orch/conda.txt

COPY containers/jax-rocm-bundled-jax0.4.35-python3.11.10-rocm6.0.0/stack.txt /.orch/
RUN /.orch/pip-install --no-deps -r /.orch/stack.txt

ENV ROCM_PATH="/opt/rocm"
ENV LLVM_PATH="/opt/rocm/llvm"
ENV LD_LIBRARY_PATH="/opt/rocm/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
ENV PATH="${PATH:+$PATH:}/opt/rocm/bin"

RUN /.orch/jax-unfuse-convolutions

RUN rm -rf /.orch

LABEL org.orch.id="jax-rocm-bundled-jax0.4.35-python3.11.10-rocm6.0.0"
LABEL org.orch.python="3.11.10"
LABEL org.orch.rocm="6.0.0"
LABEL org.orch.jax="0.4.35"
LABEL org.orch.rocm-from="amd"
LABEL org.orch.gpus="gfx90a"
