"""The software and hardware that a measurement was made on."""

from __future__ import annotations

import platform
import re
from importlib import metadata
from pathlib import Path

from opfnet.support.parallel import count_workers

PACKAGES = ("opfnet", "numpy", "scipy", "numba", "casadi", "cvxpy", "clarabel", "torch")


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: _version(name) for name in PACKAGES}


def hardware() -> dict[str, str | int]:
    return {
        "processor": _processor(),
        "cores": count_workers(None),
        "system": f"{platform.system()} {platform.machine()}",
    }


def _version(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return "unknown"


def _processor() -> str:
    described = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*:\s*(.+)", described.read_text()) if described.exists() else None
    return name[1] if name else platform.processor() or platform.machine()
