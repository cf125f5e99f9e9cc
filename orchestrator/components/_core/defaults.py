"""Fills in the axes that a variant omits, with the versions that its other components are tested with."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from orchestrator.components import cuda
from orchestrator.components._core import rules
from orchestrator.components._core.stack import Implied, Stack
from orchestrator.facts.tables import row


def implied(stack: Stack, name: str, *, needs_cuda: bool = False) -> Implied:
    """Choose a framework's GPU libraries. If no GPU is named anywhere, it gets none and uses the CPU."""
    own = stack.row(name)
    if "rocm" in stack:
        return Implied()
    if not ("cuda" in stack or "cudnn" in stack or needs_cuda or stack.gpus("nvidia")):
        return Implied(_best(stack, "rocm", lambda version: True) if stack.gpus("amd") else {})
    toolkit = _best(stack, "cuda", lambda version: cuda.suits(stack, version))
    stack = replace(stack, versions={**toolkit, **stack.versions})
    origins = {"cuda": own.text("cuda_from")} if own.flag("cuda_from") else {}
    # PyTorch pins a cuDNN of its own.
    if "cuda" not in stack or "pytorch" in stack or not own.flag("cudnn_default"):
        return Implied(toolkit, origins)
    if stack.origins.get("cuda") == "nvidia" and (inside := stack.row("cuda").text("image_cudnn")):
        return Implied({**toolkit, "cudnn": inside})

    def suits(version: str) -> bool:
        cudnn = row("cudnn", version)
        runs = all(rules.runs_on(gpu, cudnn) for gpu in stack.gpus("nvidia"))
        return runs and stack.versions["cuda"] in (cudnn.span("cuda_works") or ())

    return Implied({**toolkit, **_best(stack, "cudnn", suits)}, origins)


def _best(stack: Stack, partner: str, suits: Callable[[str], bool]) -> dict[str, str]:
    """Return the first of the components' defaults that works with all of them and suits the hardware."""
    # A framework's choice comes before cuDNN's.
    names = sorted((name for name in stack.versions if name != partner), key=lambda name: name == "cudnn")
    choices = [version for name in names for version in stack.row(name).texts(f"{partner}_default")]
    if not choices or partner in stack:
        return {}

    def conflicts(version: str) -> tuple[int, bool, int]:
        def outside(key: str) -> int:
            return sum(version not in (stack.row(name).span(key) or (version,)) for name in names)

        return outside(f"{partner}_works"), not suits(version), outside(partner)

    return {partner: min(choices, key=conflicts)}
