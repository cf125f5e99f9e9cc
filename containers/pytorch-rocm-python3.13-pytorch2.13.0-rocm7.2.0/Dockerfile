# pytorch-rocm-python3.13-pytorch2.13.0-rocm7.2.0
# Written by 'orch render': edit the matrix file, not this one. To build it with no orch, run this
# in the folder of the matrix file:
#   docker build --file containers/pytorch-rocm-python3.13-pytorch2.13.0-rocm7.2.0/Dockerfile --tag pytorch-rocm-python3.13-pytorch2.13.0-rocm7.2.0 .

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

RUN /.orch/apt-install g++ gcc libatomic1 libgfortran5 libnuma-dev libquadmath0 libstdc++-14-dev \
    libzstd1

COPY containers/pytorch-rocm-python3.13-pytorch2.13.0-rocm7.2.0/conda.txt /.orch/
RUN /.orch/conda-install /.orch/conda.txt

COPY containers/pytorch-rocm-python3.13-pytorch2.13.0-rocm7.2.0/stack.txt /.orch/
RUN /.orch/pip-install --extra-index-url=https://download.pytorch.org/whl/rocm7.2 \
    --index-strategy=unsafe-best-match -r /.orch/stack.txt

RUN rm -rf /.orch

LABEL org.orch.id="pytorch-rocm-python3.13-pytorch2.13.0-rocm7.2.0"
LABEL org.orch.python="3.13"
LABEL org.orch.rocm="7.2.0"
LABEL org.orch.pytorch="2.13.0"
LABEL org.orch.rocm-from="wheel"
LABEL org.orch.gpus="gfx90a"
