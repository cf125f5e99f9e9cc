"""Lists the caches of compiled kernels, from the `[[cache]]` entries of every table. See caches.toml."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from orchestrator.facts.tables import load_table, table_names


@dataclass(frozen=True, kw_only=True)
class KernelCache:
    variable: str
    directory: str = ""
    paths: str


@cache
def kernel_caches() -> tuple[KernelCache, ...]:
    """Return every library's caches, because an environment can add a library that its image lacks."""
    return tuple(
        KernelCache(**entry) for name in table_names() for entry in load_table(name).get("cache", ())
    )
