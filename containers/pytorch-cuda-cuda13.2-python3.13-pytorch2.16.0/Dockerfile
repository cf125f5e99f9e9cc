# pytorch-cuda-cuda13.2-python3.13-pytorch2.16.0
# Written by 'orch render': edit the matrix file, not this one. To build it with no orch, run this
# in the folder of the matrix file:
#   docker build --file containers/pytorch-cuda-cuda13.2-python3.13-pytorch2.16.0/Dockerfile --tag pytorch-cuda-cuda13.2-python3.13-pytorch2.16.0 .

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

RUN /.orch/apt-install g++ gcc

COPY containers/pytorch-cuda-cuda13.2-python3.13-pytorch2.16.0/conda.txt /.orch/
RUN /.orch/conda-install /.orch/conda.txt

COPY containers/pytorch-cuda-cuda13.2-python3.13-pytorch2.16.0/stack.txt /.orch/
RUN /.orch/pip-install --no-deps -r /.orch/stack.txt

RUN rm -rf /.orch

LABEL org.orch.id="pytorch-cuda-cuda13.2-python3.13-pytorch2.16.0"
LABEL org.orch.python="3.13"
LABEL org.orch.cuda="13.2"
LABEL org.orch.pytorch="2.16.0"
LABEL org.orch.cuda-from="pip"
LABEL org.orch.gpus="sm_80,sm_90"
