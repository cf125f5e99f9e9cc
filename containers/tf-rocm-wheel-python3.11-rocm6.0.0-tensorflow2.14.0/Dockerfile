# tf-rocm-wheel-python3.11-rocm6.0.0-tensorflow2.14.0
# Written by 'orch render': edit the matrix file, not this one. To build it with no orch, run this
# in the folder of the matrix file:
#   docker build --file containers/tf-rocm-wheel-python3.11-rocm6.0.0-tensorflow2.14.0/Dockerfile --tag tf-rocm-wheel-python3.11-rocm6.0.0-tensorflow2.14.0 .

ARG BASE=debian:13-slim

FROM ${BASE} AS installers
SHELL ["/bin/sh", "-ec"]
COPY containers/scripts /.orch

RUN /.orch/fetch-installers

FROM ${BASE}
SHELL ["/bin/sh", "-ec"]
COPY containers/scripts /.orch
COPY --from=installers /installers /.orch

ENV PATH="/opt/env/bin${PATH:+:$PATH}"
ENV PYTHONNOUSERSITE="1"

RUN /.orch/apt-install libatomic1 libdrm-amdgpu1 libdrm2 libdw1 libelf1 libnuma1 libstdc++6 \
    libtinfo6 libxml2 libzstd1 zlib1g

COPY containers/tf-rocm-wheel-python3.11-rocm6.0.0-tensorflow2.14.0/conda.txt /.orch/
RUN /.orch/conda-install /.orch/conda.txt

COPY containers/tf-rocm-wheel-python3.11-rocm6.0.0-tensorflow2.14.0/stack.txt /.orch/
RUN /.orch/pip-install --no-deps -r /.orch/stack.txt

RUN mkdir -p /opt/rocm

RUN ln -s /opt/env/lib/libcholmod.so.3 /opt/env/lib/libsuitesparseconfig.so.5 /usr/local/lib/ && ldconfig

ENV ROCM_PATH="/opt/rocm"
ENV LLVM_PATH="/opt/rocm/llvm"
ENV LD_LIBRARY_PATH="/opt/rocm/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
ENV PATH="${PATH:+$PATH:}/opt/rocm/bin"
ENV GLIBC_TUNABLES="glibc.rtld.execstack=2${GLIBC_TUNABLES:+:$GLIBC_TUNABLES}"

RUN rm -rf /.orch

LABEL org.orch.id="tf-rocm-wheel-python3.11-rocm6.0.0-tensorflow2.14.0"
LABEL org.orch.python="3.11"
LABEL org.orch.rocm="6.0.0"
LABEL org.orch.tensorflow="2.14.0"
LABEL org.orch.rocm-from="host"
LABEL org.orch.tensorflow-from="wheel"
LABEL org.orch.gpus="gfx90a"
