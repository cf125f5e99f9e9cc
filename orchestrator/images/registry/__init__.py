"""Accesses OCI registries with the user's stored credentials."""
