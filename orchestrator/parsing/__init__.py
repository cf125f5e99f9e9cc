"""Parses what users write: text files, YAML, durations and sizes."""
