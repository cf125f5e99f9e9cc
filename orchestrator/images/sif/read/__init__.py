"""Reads the files in a SIF or a directory without mounting it."""
