"""Delivers built images: pushes and pulls them, and deploys them to a directory on a cluster."""
