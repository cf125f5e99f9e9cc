"""Pushes images to a registry and pulls them back, with their records and signatures."""
