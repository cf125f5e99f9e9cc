"""Builds and runs images with Docker or Podman."""
