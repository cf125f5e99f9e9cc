"""Turns a Recipe into a Dockerfile and an Apptainer definition file."""
