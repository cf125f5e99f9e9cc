# tf-rocm-legacy-python3.6-rocm2.0.0-tensorflow1.12.0-bazel_0.19.2
# Written by 'orch render': edit the matrix file, not this one. To build it with no orch, run this
# in the folder of the matrix file:
#   docker build --file containers/tf-rocm-legacy-python3.6-rocm2.0.0-tensorflow1.12.0-bazel_0.19.2/Dockerfile --tag tf-rocm-legacy-python3.6-rocm2.0.0-tensorflow1.12.0-bazel_0.19.2 .

ARG INSTALLERS_BASE=debian:13-slim
ARG BASE=ubuntu:18.04

FROM ${INSTALLERS_BASE} AS installers
SHELL ["/bin/sh", "-ec"]
COPY containers/scripts /.orch

RUN /.orch/fetch-installers

FROM ${BASE} AS builder
USER root
WORKDIR /
SHELL ["/bin/sh", "-ec"]
COPY containers/scripts /.orch
COPY --from=installers /installers /.orch

ENV PATH="/opt/env/bin${PATH:+:$PATH}"
ENV PYTHONNOUSERSITE="1"

RUN /.orch/rocm-archive-install https://repo.radeon.com/rocm/archive/apt_2.0.0.tar.bz2 xenial \
    rocm-dev rocm-libs miopen-hip miopengemm cxlactivitylogger

RUN /.orch/apt-install build-essential ca-certificates g++-7 gcc-7 git openjdk-8-jdk-headless \
    patchelf python rsync unzip xxd zip

COPY containers/tf-rocm-legacy-python3.6-rocm2.0.0-tensorflow1.12.0-bazel_0.19.2/builder-conda.txt /.orch/
RUN /.orch/conda-install /.orch/builder-conda.txt

COPY containers/tf-rocm-legacy-python3.6-rocm2.0.0-tensorflow1.12.0-bazel_0.19.2/builder-stack.txt /.orch/
RUN /.orch/pip-install --no-deps -r /.orch/builder-stack.txt

RUN /.orch/hcc-prepare gfx900

ENV ROCM_PATH="/opt/rocm"
ENV HCC_HOME="/opt/rocm/hcc"
ENV HIP_PATH="/opt/rocm/hip"
ENV LD_LIBRARY_PATH="/opt/rocm/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
ENV PATH="${PATH:+$PATH:}/opt/rocm/bin:/opt/rocm/hcc/bin:/opt/rocm/hip/bin"

RUN /.orch/bazel-install https://github.com/bazelbuild/bazel/releases/download 0.19.2

RUN /.orch/git-checkout https://github.com/ROCm/tensorflow-upstream r1.12-rocm /src/tensorflow

RUN /.orch/bazel-checksums /src/tensorflow \
    e15ffd84606323cbad5515bf9ecdf8061cc3bf80fb883b9e6aa162e485aa9761=86b85fbf1b251d7a658de86ce5a0c8f34151027cc60b01e1b76f167379acf181

ENV PYTHON_BIN_PATH="/opt/env/bin/python"
ENV USE_DEFAULT_PYTHON_LIB_PATH="1"
ENV CC_OPT_FLAGS="-mavx -Wno-sign-compare"
ENV TF_NEED_CUDA="0"
ENV TF_NEED_ROCM="1"
ENV TF_NEED_CLANG="0"
ENV TF_DOWNLOAD_CLANG="0"
ENV TF_SET_ANDROID_WORKSPACE="0"
ENV TF_ENABLE_XLA="1"
ENV TF_NEED_AWS="0"
ENV TF_NEED_GCP="0"
ENV TF_NEED_GDR="0"
ENV TF_NEED_HDFS="0"
ENV TF_NEED_IGNITE="0"
ENV TF_NEED_JEMALLOC="0"
ENV TF_NEED_KAFKA="0"
ENV TF_NEED_MPI="0"
ENV TF_NEED_NGRAPH="0"
ENV TF_NEED_OPENCL_SYCL="0"
ENV TF_NEED_VERBS="0"
ENV TF_PYTHON_VERSION="3.6"
ENV ROCM_TOOLKIT_PATH="/opt/rocm"
ENV TF_ROCM_AMDGPU_TARGETS="gfx900"
ENV HCC_AMDGPU_TARGET="gfx900"

RUN /.orch/tensorflow-build /src/tensorflow /opt/wheels build_pip_package --config=opt \
    --config=rocm --local_resources=@MEGABYTES@,@CPUS@,1.0

FROM ${BASE}
USER root
WORKDIR /
SHELL ["/bin/sh", "-ec"]
COPY containers/scripts /.orch
COPY --from=installers /installers /.orch

ENV PATH="/opt/env/bin${PATH:+:$PATH}"
ENV PYTHONNOUSERSITE="1"

RUN /.orch/rocm-archive-install https://repo.radeon.com/rocm/archive/apt_2.0.0.tar.bz2 xenial \
    rocm-dev rocm-libs miopen-hip miopengemm cxlactivitylogger

COPY containers/tf-rocm-legacy-python3.6-rocm2.0.0-tensorflow1.12.0-bazel_0.19.2/conda.txt /.orch/
RUN /.orch/conda-install /.orch/conda.txt

COPY containers/tf-rocm-legacy-python3.6-rocm2.0.0-tensorflow1.12.0-bazel_0.19.2/stack.txt /.orch/
RUN /.orch/pip-install --no-deps -r /.orch/stack.txt

ENV ROCM_PATH="/opt/rocm"
ENV HCC_HOME="/opt/rocm/hcc"
ENV HIP_PATH="/opt/rocm/hip"
ENV LD_LIBRARY_PATH="/opt/rocm/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
ENV PATH="${PATH:+$PATH:}/opt/rocm/bin:/opt/rocm/hcc/bin:/opt/rocm/hip/bin"

COPY --from=builder /opt/wheels /opt/wheels

RUN /.orch/wheel-install /opt/wheels 'numpy<1.20' 'protobuf<3.21' 'h5py<3'

RUN rm -rf /.orch

LABEL org.orch.id="tf-rocm-legacy-python3.6-rocm2.0.0-tensorflow1.12.0-bazel_0.19.2"
LABEL org.orch.python="3.6"
LABEL org.orch.rocm="2.0.0"
LABEL org.orch.tensorflow="1.12"
LABEL org.orch.rocm-from="amd"
LABEL org.orch.tensorflow-from="source"
LABEL org.orch.gpus="gfx900"
