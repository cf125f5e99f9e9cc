"""Gives access to the machine that orch runs on: its files, processes, settings and GPUs."""
