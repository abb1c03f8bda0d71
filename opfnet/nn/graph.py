"""The grid as a graph for message passing, laid out as a batch of PyTorch Geometric."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from opfnet.grid.case import Case
from opfnet.grid.sampling import require_case
from opfnet.grid.scenarios import QUANTITIES, Scenarios, nominal
from opfnet.grid.tables import Array
from opfnet.nn.inputs import tensors
from opfnet.support.errors import InputError, require_options

LIMITS = ("pg_min", "pg_max", "qg_min", "qg_max")


class GraphBatch(NamedTuple):
    """The scenarios as one graph with a part for each. Bus i of scenario k is node k·n_bus + i."""

    x: Tensor  #: (n·n_bus, node features)
    edge_index: Tensor  #: (2, edges) source and target nodes; what is in service has an edge each way
    edge_attr: Tensor  #: (edges, edge features)
    batch: Tensor  #: (n·n_bus,) the scenario of each node
    ptr: Tensor  #: (n + 1,) the first node of each scenario
    edge_branch: Tensor  #: (edges,) the row in `case.branches`; -1 for a closed switch or a DC line
    generator_x: Tensor  #: (n·n_gen, generator features)
    generator_node: Tensor  #: (n·n_gen,) the node of each unit's bus

    @property
    def num_graphs(self) -> int:
        return len(self.ptr) - 1


class Graph(nn.Module):
    """`Graph(case)(batch)` gives a GraphBatch. It takes MW, MVAr and $/h; the features are in per unit, and finite.

    Costs are relative to `price`. A limit that is infinite counts as the case's whole apparent demand.
    """

    node_features = ("pd", "qd", "vm_min", "vm_max", *LIMITS, "gs", "bs", "pd_current", "qd_current", "is_reference")
    edge_features = ("inverse_rating", "r", "x", "g", "b", "charging", "tap", "shift", "direction", "switch", "dc_line")
    generator_features = (*LIMITS, "cost_linear", "cost_quadratic", "on")

    def __init__(self, case: Case) -> None:
        super().__init__()
        self.case = case = require_case(case)
        buses, units, base = case.buses, case.generators, case.base_mva
        slopes = _mean_slopes(case)
        #: $/MWh; the largest linear cost of a unit in service
        self.price = float(np.abs(nominal(case, "cost_linear") + slopes)[units.in_service].max(initial=0)) or 1.0
        self.largest = max(float(np.hypot(case.pd, case.qd).sum()) / base, 1.0)
        powers = [getattr(buses, name) / base for name in self.node_features[8:12]]
        arrays = {f"own_{name}": nominal(case, name)[None] for name in self._inputs} | _edges(case)
        arrays |= {"fixed": np.c_[*powers, buses.is_reference], "live": buses.in_service}
        for name, values in (arrays | {"unit_bus": units.bus, "slopes": slopes}).items():
            dtype = torch.get_default_dtype() if values.dtype.kind == "f" else None
            self.register_buffer(name, torch.tensor(values, dtype=dtype), persistent=False)

    _inputs = tuple(name for name, table in QUANTITIES.items() if table in ("buses", "generators", "branches"))

    def forward(self, batch: Mapping[str, Any] | Scenarios | None = None, /, **inputs: Any) -> GraphBatch:
        """`batch` is a dict of tensors (n, columns) under the names of Scenarios. Keywords replace its entries.

        What is left out keeps the case's value, and labels are passed over.
        """
        require_options("Graph", inputs, self._inputs)
        value = self._values(
            (tensors(self.case, batch) if isinstance(batch, Scenarios) else dict(batch or {})) | inputs
        )
        own, base, n, n_bus = dict(self.named_buffers()), self.case.base_mva, len(value["pd"]), self.case.n_bus
        ptr = torch.arange(n + 1, device=own["live"].device) * n_bus

        on = value["generator_on"] & own["live"][own["unit_bus"]]
        limits = torch.stack([value[name] for name in LIMITS], -1) / base
        limits = limits.nan_to_num(torch.nan, self.largest, -self.largest) * on[..., None]
        linear = torch.where(value["cost_linear"] == 0, own["slopes"], value["cost_linear"])
        costs = torch.stack([linear, value["cost_quadratic"] * base], -1) / self.price
        generator_x = torch.cat([limits, costs * on[..., None], on[..., None].to(limits.dtype)], -1)

        varied = torch.stack(
            [value["pd"] / base, value["qd"] / base, value["vm_min"], value["vm_max"].clamp(max=2)], -1
        )
        at_buses = limits.new_zeros(n, n_bus, len(LIMITS)).index_add(1, own["unit_bus"], limits)
        x = torch.cat([varied, at_buses, own["fixed"].expand(n, -1, -1)], -1) * own["live"][:, None]

        # Switches and DC lines have the branch -1, and so read the column that is added here.
        closed = nn.functional.pad(value["branch_on"], (0, 1), value=True)[:, own["branch"]]
        scenario, edge = torch.nonzero(closed & own["live"][own["ends"]].all(0), as_tuple=True)
        rating = nn.functional.pad(value["rating"], (0, 1), value=torch.inf)[scenario, own["branch"][edge]]
        return GraphBatch(
            x=x.flatten(0, 1),
            edge_index=own["ends"][:, edge] + scenario * n_bus,
            edge_attr=torch.cat([base / rating.clamp(min=1e-6 * base)[:, None], own["attributes"][edge]], -1),
            batch=torch.arange(n, device=ptr.device).repeat_interleave(n_bus),
            ptr=ptr,
            edge_branch=own["branch"][edge],
            generator_x=generator_x.flatten(0, 1),
            generator_node=(ptr[:-1, None] + own["unit_bus"]).flatten(),
        )

    def _values(self, given: Mapping[str, Any]) -> dict[str, Tensor]:
        """Every input as (n, columns), of the module's type and on its device."""
        values = {}
        for name in self._inputs:
            own = self.get_buffer(f"own_{name}")
            values[name] = torch.atleast_2d(torch.as_tensor(given[name]).to(own)) if name in given else own
            if values[name].shape[1:] != own.shape[1:]:
                raise InputError(f"{name}: expected shape (scenarios, {own.shape[1]}), got {tuple(values[name].shape)}")
        counts = {name: len(each) for name, each in values.items() if len(each) != 1}
        if len(set(counts.values())) > 1:
            raise InputError(f"Graph: expected the same number of scenarios in each input, got {counts}")
        if "qd" not in given:  # each bus keeps its power factor, as in Scenarios
            pd = self.get_buffer("own_pd")
            values["qd"] = values["qd"] * torch.where(pd == 0, 1, values["pd"] / torch.where(pd == 0, 1, pd)).relu()
        return {name: each.expand(max(counts.values(), default=1), -1) for name, each in values.items()}


def _mean_slopes(case: Case) -> Array:
    """(n_gen,) $/MWh from the first to the last point of a piecewise cost; else 0."""
    slopes = np.zeros(case.n_gen)
    for unit in np.flatnonzero(case.generators.is_piecewise):
        points = case.generators.cost_points[unit]
        power, cost = np.diff(points[~np.isnan(points[:, 0])][[0, -1]], axis=0)[0]
        slopes[unit] = cost / power if power else 0.0
    return slopes


def _edges(case: Case) -> dict[str, Array]:
    """Branches, closed switches and DC lines from their from ends, and then all of them the other way."""
    branches, lines, fused = case.branches, case.dc_lines, np.flatnonzero(case.buses.fused_to >= 0)
    impedance = branches.r + 1j * branches.x
    series = np.divide(1, impedance, out=np.zeros(case.n_branch, complex), where=impedance != 0)
    ends = np.hstack(
        [
            [branches.bus_from, branches.bus_to],
            [fused, case.buses.fused_to[fused]],
            [lines.bus_from[lines.in_service], lines.bus_to[lines.in_service]],
        ]
    ).astype(np.int64)
    count, kind = ends.shape[1], np.repeat([0, 1, 2], [case.n_branch, len(fused), lines.in_service.sum()])

    def padded(values: Array, others: float = 0.0) -> Array:
        return np.r_[values, np.full(count - case.n_branch, others)]

    shared = [
        padded(each) for each in (branches.r, branches.x, series.real, series.imag, branches.b_from + branches.b_to)
    ]
    tap, shift = padded(branches.tap, 1.0), padded(np.radians(branches.shift))
    each_way = [np.c_[*shared, tap, sign * shift, np.full(count, sign), kind == 1, kind == 2] for sign in (1, -1)]
    branch = np.where(kind == 0, np.arange(count), -1)
    return {"ends": np.hstack([ends, ends[::-1]]), "attributes": np.vstack(each_way), "branch": np.tile(branch, 2)}
