# jax-rocm-jax0.4.35-python3.11.10-rocm6.1.3
# Written by 'orch render': edit the matrix file, not this one. To build it with no orch, run this
# in the folder of the matrix file:
#   docker build --file containers/jax-rocm-jax0.4.35-python3.11.10-rocm6.1.3/Dockerfile --tag jax-rocm-jax0.4.35-python3.11.10-rocm6.1.3 .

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

COPY containers/jax-rocm-jax0.4.35-python3.11.10-rocm6.1.3/conda.txt /.orch/
RUN /.orch/conda-install /.orch/conda.txt

COPY containers/jax-rocm-jax0.4.35-python3.11.10-rocm6.1.3/stack.txt /.orch/
RUN /.orch/pip-install --no-deps -r /.orch/stack.txt

RUN mkdir -p /opt/rocm

RUN ln -s /opt/env/lib/libcholmod.so.3 /opt/env/lib/libsuitesparseconfig.so.5 /usr/local/lib/ && ldconfig

ENV ROCM_PATH="/opt/rocm"
ENV LLVM_PATH="/opt/rocm/llvm"
ENV LD_LIBRARY_PATH="/opt/rocm/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
ENV PATH="${PATH:+$PATH:}/opt/rocm/bin"

RUN /.orch/jax-unfuse-convolutions

RUN rm -rf /.orch

LABEL org.orch.id="jax-rocm-jax0.4.35-python3.11.10-rocm6.1.3"
LABEL org.orch.python="3.11.10"
LABEL org.orch.rocm="6.1.3"
LABEL org.orch.jax="0.4.35"
LABEL org.orch.rocm-from="host"
LABEL org.orch.gpus="gfx90a"
