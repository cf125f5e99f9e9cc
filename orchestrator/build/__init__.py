"""Builds one variant with an engine, and records what the image was made from."""
