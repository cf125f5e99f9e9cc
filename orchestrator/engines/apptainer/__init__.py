"""Builds SIF images from cached layers, and runs commands in them."""
