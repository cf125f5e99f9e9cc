"""Compresses layers, and joins them into a SIF."""
