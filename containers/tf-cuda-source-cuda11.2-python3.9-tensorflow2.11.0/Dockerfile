# tf-cuda-source-cuda11.2-python3.9-tensorflow2.11.0
# Written by 'orch render': edit the matrix file, not this one. To build it with no orch, run this
# in the folder of the matrix file:
#   docker build --file containers/tf-cuda-source-cuda11.2-python3.9-tensorflow2.11.0/Dockerfile --tag tf-cuda-source-cuda11.2-python3.9-tensorflow2.11.0 .

ARG BASE=debian:13-slim
ARG BUILDER_BASE=debian:11-slim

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

RUN /.orch/apt-install build-essential ca-certificates git patchelf rsync unzip xxd zip

COPY containers/tf-cuda-source-cuda11.2-python3.9-tensorflow2.11.0/builder-conda.txt /.orch/
RUN /.orch/conda-install /.orch/builder-conda.txt

COPY containers/tf-cuda-source-cuda11.2-python3.9-tensorflow2.11.0/builder-stack.txt /.orch/
RUN /.orch/pip-install --no-deps -r /.orch/builder-stack.txt

RUN /.orch/cuda-debian-install 11.2

ENV CUDA_HOME="/usr/local/cuda"
ENV CUDA_PATH="/usr/local/cuda"

RUN /.orch/bazel-install https://github.com/bazelbuild/bazel/releases/download 5.3.0

RUN /.orch/git-checkout https://github.com/tensorflow/tensorflow r2.11 /src/tensorflow

ENV PYTHON_BIN_PATH="/opt/env/bin/python"
ENV USE_DEFAULT_PYTHON_LIB_PATH="1"
ENV CC_OPT_FLAGS="-mavx -Wno-sign-compare"
ENV TF_NEED_CUDA="1"
ENV TF_NEED_ROCM="0"
ENV TF_NEED_CLANG="0"
ENV TF_DOWNLOAD_CLANG="0"
ENV TF_SET_ANDROID_WORKSPACE="0"
ENV TF_PYTHON_VERSION="3.9"
ENV TF_CUDA_VERSION="11.2"
ENV TF_CUDNN_VERSION="8"
ENV TF_CUDA_PATHS="/usr/local/cuda,/usr"
ENV TF_CUDA_COMPUTE_CAPABILITIES="3.7,7.0"
ENV TF_NEED_TENSORRT="0"
ENV TF_CUDA_CLANG="0"
ENV GCC_HOST_COMPILER_PATH="/usr/bin/gcc"

RUN /.orch/tensorflow-build /src/tensorflow /opt/wheels build_pip_package --config=opt \
    --config=cuda --local_ram_resources=@MEGABYTES@ --local_cpu_resources=@CPUS@

FROM ${BASE}
SHELL ["/bin/sh", "-ec"]
COPY containers/scripts /.orch
COPY --from=installers /installers /.orch

ENV PATH="/opt/env/bin${PATH:+:$PATH}"
ENV PYTHONNOUSERSITE="1"

COPY containers/tf-cuda-source-cuda11.2-python3.9-tensorflow2.11.0/conda.txt /.orch/
RUN /.orch/conda-install /.orch/conda.txt

COPY containers/tf-cuda-source-cuda11.2-python3.9-tensorflow2.11.0/stack.txt /.orch/
RUN /.orch/pip-install --no-deps -r /.orch/stack.txt

RUN /.orch/cuda-link

ENV CUDA_HOME="/usr/local/cuda"
ENV CUDA_PATH="/usr/local/cuda"
ENV LD_LIBRARY_PATH="/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
ENV PATH="${PATH:+$PATH:}/usr/local/cuda/bin"
ENV XLA_FLAGS="--xla_gpu_cuda_data_dir=/usr/local/cuda"

COPY --from=builder /opt/wheels /opt/wheels

RUN /.orch/wheel-install /opt/wheels 'numpy>=1.20,<2' 'protobuf<3.20'

RUN rm -rf /.orch

LABEL org.orch.id="tf-cuda-source-cuda11.2-python3.9-tensorflow2.11.0"
LABEL org.orch.python="3.9"
LABEL org.orch.cuda="11.2"
LABEL org.orch.cudnn="8.1"
LABEL org.orch.tensorflow="2.11"
LABEL org.orch.cuda-from="conda"
LABEL org.orch.tensorflow-from="source"
LABEL org.orch.gpus="sm_37,sm_70"
