"""Plain torch modules for a grid, in MW, MVAr, p.u. of voltage, degrees and $/h."""

from importlib import import_module
from typing import Any

_HOMES = {
    "Projection": "projection",
    "Cost": "physics",
    "Violations": "physics",
    "tensors": "inputs",
    "Scaling": "scaling",
    "Graph": "graph",
    "PowerFlow": "power_flow",
    "Qcac": "optimum",
    "OptimalPowerFlow": "optimum",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'opfnet.nn' has no attribute {name!r}")
    return getattr(import_module(f"opfnet.nn.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
