"""Stands in for skylib's rule, whose targets no build depends on."""

def bzl_library(name, **_):
    native.filegroup(name = name)
