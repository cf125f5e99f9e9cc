"""Deploys a release to a directory, on this machine or over SSH."""
