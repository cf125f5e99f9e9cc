"""Turns matrix.yaml into tested GPU container images for HPC clusters."""
