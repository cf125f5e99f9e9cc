"""Holds the code that all components share. It resolves versions and assembles the Recipe."""
