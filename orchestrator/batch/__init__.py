"""Submits scripts to Slurm, and runs orch's own commands on compute nodes as a job array."""

from orchestrator.batch.array import spread

__all__ = ["spread"]
