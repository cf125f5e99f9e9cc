"""Turns matrix.yaml into tested GPU container images for HPC clusters."""

from orchestrator import _moved

_moved.install()
