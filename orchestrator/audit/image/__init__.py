"""Finds out what an image holds: its Python environments, frameworks and variables."""
