"""AC optimal power flow for people who solve one grid thousands of times."""

from importlib import import_module
from typing import Any

# Each name is imported on first use, so that a program pays only for the libraries that it needs.
_HOMES = {
    "InputError": "opfnet.support.errors",
    "Case": "opfnet.grid.case",
    **dict.fromkeys(
        ("Buses", "Generators", "Branches", "DcLines", "Shunts", "Storage", "Interfaces"), "opfnet.grid.tables"
    ),
    **dict.fromkeys(("Reserves", "EmissionCaps", "Constraints"), "opfnet.grid.tables"),
    "Scenarios": "opfnet.grid.scenarios",
    "Solution": "opfnet.results.solution",
    "sample": "opfnet.grid.sampling",
    "repair": "opfnet.run.repairing",
    "evaluate": "opfnet.run.evaluating",
    "redispatch": "opfnet.studies.redispatch",
    "Dataset": "opfnet.learn.dataset",
    "load_dataset": "opfnet.learn.dataset",
    "generate": "opfnet.learn.generation",
    "Model": "opfnet.learn.model",
    "load_model": "opfnet.learn.model",
    "train": "opfnet.learn.training",
    "solve": "opfnet.run.solving",
    "load_case": "opfnet.io.cases",
    "example": "opfnet.io.examples",
    "compare": "opfnet.report",
    "formulate": "opfnet.run.formulating",
    "to_pyomo": "opfnet.run.pyomo",
    "solve_pyomo": "opfnet.run.pyomo",
    "time_series": "opfnet.studies.time_series",
    "contingencies": "opfnet.studies.contingencies",
    "power_flow": "opfnet.run.power_flow",
    "screen": "opfnet.studies.screening",
    "secure_dispatch": "opfnet.studies.secure",
    "reactive_dispatch": "opfnet.studies.reactive",
    "hosting_capacity": "opfnet.studies.hosting",
    "read_scenarios": "opfnet.io.tables",
    "read_dispatch": "opfnet.io.tables.dispatch",
    "write_results": "opfnet.results.writing",
    "read_results": "opfnet.results.saved",
    "SavedResults": "opfnet.results.saved",
    "write_case": "opfnet.io.cases.matpower.files",
    "write_back": "opfnet.io.cases.pandapower.net",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("opfnet")
    if name == "nn":
        return import_module("opfnet.nn")
    if name not in _HOMES:
        raise AttributeError(f"module 'opfnet' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
