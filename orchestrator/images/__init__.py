"""Names, stores, reads and writes container images."""
