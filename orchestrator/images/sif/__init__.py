"""Reads and writes SIF images and the squashfs inside them."""
