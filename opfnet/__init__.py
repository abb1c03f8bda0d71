"""AC optimal power flow for people who solve one grid thousands of times."""

from importlib import import_module
from typing import Any

# Each name is imported on first use, so that a program pays only for the libraries that it needs.
_HOMES = {
    "InputError": "opfnet.errors",
    "Case": "opfnet.grid.case",
    **dict.fromkeys(
        ("Buses", "Generators", "Branches", "DcLines", "Shunts", "Storage", "Interfaces"), "opfnet.grid.tables"
    ),
    "Scenarios": "opfnet.grid.scenarios",
    "Solution": "opfnet.grid.solution",
    "sample": "opfnet.grid.sampling",
    "repair": "opfnet.repairing",
    "Dataset": "opfnet.learn.dataset",
    "load_dataset": "opfnet.learn.dataset",
    "generate": "opfnet.learn.generation",
    "Model": "opfnet.learn.model",
    "load_model": "opfnet.learn.model",
    "train": "opfnet.learn.training",
    "solve": "opfnet.solving",
    "load_case": "opfnet.io",
    "compare": "opfnet.report",
    "formulate": "opfnet.formulating",
    "to_pyomo": "opfnet.methods.pyomo",
    "solve_pyomo": "opfnet.methods.pyomo",
    "time_series": "opfnet.studies.time_series",
    "contingencies": "opfnet.studies.contingencies",
    "reactive_dispatch": "opfnet.studies.reactive",
    "hosting_capacity": "opfnet.studies.hosting",
    "read_scenarios": "opfnet.io.tables",
    "write_results": "opfnet.io.results",
    "read_results": "opfnet.io.saved",
    "SavedResults": "opfnet.io.saved",
    "write_case": "opfnet.io.matpower",
    "write_back": "opfnet.io.pandapower",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("opfnet")
    if name not in _HOMES:
        raise AttributeError(f"module 'opfnet' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
