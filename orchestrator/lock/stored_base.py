"""Converts what a base holds to and from its form in a lock."""

from __future__ import annotations

import msgspec

from orchestrator.host import digests
from orchestrator.lock import schema
from orchestrator.model.base import BaseContents, BaseFramework, BasePackage, BasePython


def read(base: schema.Base) -> BaseContents:
    return BaseContents(
        name=base.name,
        digest=base.digest,
        system=base.system,
        glibc=base.glibc,
        has_apt=base.has_apt,
        has=base.has,
        has_prefix=base.has_prefix,
        python=_read_python(base.python) if base.python else None,
        frameworks={
            name: BaseFramework(version=framework.version, vendor=framework.vendor, toolkit=framework.toolkit)
            for name, framework in base.frameworks.items()
        },
        rocm_from_host=base.rocm_from_host,
        components=base.components,
        sources=base.sources,
    )


def document(base: BaseContents) -> schema.Base:
    return schema.Base(
        name=base.name,
        digest=base.digest,
        system=base.system,
        glibc=base.glibc,
        has_apt=base.has_apt,
        has=list(base.has),
        has_prefix=base.has_prefix,
        python=_stored_python(base.python) if base.python else None,
        frameworks={
            name: schema.BaseFramework(
                version=framework.version, vendor=framework.vendor, toolkit=framework.toolkit
            )
            for name, framework in base.frameworks.items()
        },
        rocm_from_host=base.rocm_from_host,
        components=dict(base.components),
        sources=list(base.sources),
    )


def python_digest(python: BasePython, glibc: str) -> str:
    """Return the digest by which a request for Python packages names the base's Python."""
    return digests.of(msgspec.to_builtins(_stored_python(python)), glibc)[:32]


def _read_python(python: schema.BasePython) -> BasePython:
    return BasePython(
        program=python.program,
        version=python.version,
        on_path=python.on_path,
        is_used=python.is_used,
        packages={
            name: BasePackage(version=package.version, requires=package.requires, fixed=package.fixed)
            for name, package in python.packages.items()
        },
    )


def _stored_python(python: BasePython) -> schema.BasePython:
    return schema.BasePython(
        program=python.program,
        version=python.version,
        on_path=python.on_path,
        is_used=python.is_used,
        packages={
            name: schema.BasePackage(
                version=package.version, requires=list(package.requires), fixed=package.fixed
            )
            for name, package in python.packages.items()
        },
    )
