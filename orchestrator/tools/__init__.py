"""Finds or installs the programs that orch runs on the host."""
