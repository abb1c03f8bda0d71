"""Scenarios as the dict of tensors that networks take."""

from __future__ import annotations

import numpy as np
import torch

from opfnet.grid.batch import check_scenarios
from opfnet.grid.case import Case
from opfnet.grid.sampling import require_case
from opfnet.grid.scenarios import Scenarios, reactive_demand
from opfnet.grid.tables import Array


def tensors(case: Case, scenarios: Scenarios | None = None) -> dict[str, torch.Tensor]:
    """`pd`, `qd` and whatever else the scenarios set, in single precision and with a column for each row of the case.

    These are the inputs of a batch from a Dataset. Without scenarios, the one row is the case itself.
    """
    case = require_case(case)
    scenarios = Scenarios(pd=case.pd) if scenarios is None else check_scenarios(case, scenarios)
    return {name: torch.from_numpy(single(values)) for name, values in inputs_of(case, scenarios).items()}


def inputs_of(case: Case, scenarios: Scenarios) -> dict[str, Array]:
    """What aligned scenarios set, with the demand spelled out."""
    given, shape = scenarios.given(), (len(scenarios), case.n_bus)
    demand = {"pd": case.pd, "qd": reactive_demand(case, None if "qd" in given else given.get("pd"))}
    return {name: np.broadcast_to(values, shape) for name, values in demand.items()} | given


def single(values: Array) -> Array:
    """A copy whose fractions are in single precision."""
    return np.array(values, np.float32 if values.dtype.kind == "f" else values.dtype, order="C")
