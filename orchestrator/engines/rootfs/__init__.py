"""Prepares the root file system that a build starts from, for both engines."""
