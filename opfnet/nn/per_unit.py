"""From tensors in users' units to the per unit of the solvers, with their gradients."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from opfnet.grid.batch import Batch, check_scenarios, make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.reserves import deliverable, fill_reserves
from opfnet.grid.sampling import require_case
from opfnet.grid.scenarios import QUANTITIES, Scenarios, end_ratings
from opfnet.grid.tables import Array
from opfnet.support.errors import InputError, require_options

DISPATCH = ("pg", "qg", "dc_line_p", "dc_line_q_from", "dc_line_q_to")
#: For each quantity of a state, the table whose rows are its columns.
STATE = dict(zip(("vm", "va", *DISPATCH), ["buses"] * 2 + ["generators"] * 2 + ["dc_lines"] * 3, strict=True))
Values = dict[str, Tensor]


class GridModule(torch.nn.Module):
    """A module of a case. It has no weights, and follows the precision and the device of its arguments."""

    def __init__(self, case: Case) -> None:
        torch.nn.Module.__init__(self)
        self.case, self.grid = require_case(case), network_of(case)
        self._constants: dict[str, Any] = {}
        self._tensors: dict[tuple, Any] = {}
        injections = self.grid.injections
        start, end, entries = injections.segment_start, injections.segment_end, np.arange(injections.reserves.start)
        parts = sparse.csr_array(
            (np.ones(len(entries)), (injections.quantity[entries], entries)), injections.dispatch.shape
        )
        is_untied = np.r_[np.ones(case.n_gen), np.isnan(case.generators.q_per_p), np.ones(3 * len(case.dc_lines))]
        self.keep(quantity=injections.quantity, start=start, end=end, origin=np.clip(0, start, end), parts=parts)
        self.keep(is_untied=is_untied, node=self.grid.node)

    def keep(self, **constants: Array | sparse.sparray) -> None:
        self._constants |= constants

    def constant(self, name: str, like: Tensor) -> Any:
        if (key := (name, like.dtype, like.device)) not in self._tensors:
            with torch.inference_mode(False):
                values = self._constants[name]
                if sparse.issparse(values):
                    entries = sparse.coo_array(values)
                    parts = entries.row.astype(int), entries.col.astype(int), entries.data[:, None]
                    self._tensors[key] = tuple(tensor(part, like) for part in parts)
                else:
                    self._tensors[key] = tensor(values, like)
        return self._tensors[key]

    def times(self, name: str, columns: Tensor) -> Tensor:
        """A sparse constant times `columns` (width, n)."""
        row, column, weight = self.constant(name, columns)
        total = columns.new_zeros(self._constants[name].shape[0], columns.shape[1])
        return total.index_add(0, row, weight * columns.index_select(0, column))

    def gather(
        self, given: Mapping[str, Any] | None, named: Mapping[str, Any], needed: tuple[str, ...], taker: str = ""
    ) -> Values:
        """The quantities of scenarios and of a state, as tensors (n, width) of one precision."""
        tables, taker = QUANTITIES | STATE, taker or type(self).__name__
        require_options(taker, named, tables)
        if not isinstance(given, Mapping | None):
            raise InputError(
                f"{taker}: expected a dict of tensors, or keywords such as {needed[0]}=, got {type(given)}"
            )
        both = {**(given or {}), **named}
        values = {name: torch.as_tensor(both[name]) for name in tables if both.get(name) is not None}
        if lacking := [name for name in needed if name not in values and len(getattr(self.case, tables[name]))]:
            raise InputError(f"{taker}: expected {', '.join(lacking)}, got only {', '.join(both) or 'nothing'}")
        values = {name: torch.atleast_2d(each) for name, each in values.items()}
        n, device = max(map(len, values.values())), values[needed[0]].device
        kind = reduce(torch.promote_types, (each.dtype for each in values.values()), torch.float32)
        for name, each in values.items():
            table = getattr(self.case, tables[name])
            if each.shape not in ((1, len(table)), (n, len(table))) or each.is_complex():
                raise InputError(
                    f"{name}: expected real numbers of shape ({n}, {len(table)}), a column for each {table.noun} "
                    f"of {self.case.name}, got {each.dtype} of shape {tuple(each.shape)}"
                )
        return {name: each.to(device, kind).expand(n, -1) for name, each in values.items()}

    def resolve(self, values: Values) -> Batch:
        """The scenarios as the solvers take them, with their islands."""
        given: dict[str, Any] = {name: values[name].numpy(force=True) for name in QUANTITIES if name in values}
        if not given:
            return make_batch(self.case)
        return make_batch(self.case, check_scenarios(self.case, Scenarios(**given)))

    def problem(self, values: Values) -> Any:
        """A Batch of tensors. Its numbers are those of `resolve`, and its gradients lead back to `values`."""
        batch = tensors_of(self.resolve(values), next(iter(values.values())))
        for name in QUANTITIES:
            if name in values and values[name].requires_grad:
                finite = values[name].nan_to_num(0, 0, 0)
                for field, change in self._effects(name, finite - finite.detach(), values, batch).items():
                    batch = batch._replace(**{field: getattr(batch, field) + change})
        return batch

    def _effects(self, name: str, change: Tensor, values: Values, batch: Any) -> Values:
        """What a small change of a quantity adds to the fields of `batch`."""
        case, base, pad = self.case, self.case.base_mva, torch.nn.functional.pad
        live, node = batch.reference >= 0, self.constant("node", change)
        if name in ("pd", "qd"):
            p, q = (change, 0 * change) if name == "pd" else (0 * change, change)
            if "qd" not in values:  # it keeps the power factor
                ratio = np.divide(case.qd, case.pd, out=np.zeros(case.n_bus), where=case.pd != 0)
                q = change * tensor(ratio, change) * (values["pd"] * tensor(case.pd, change) > 0)
            both = torch.stack([p, q], dim=1) * tensor(case.buses.in_service, change) / base
            return {"load": (torch.zeros_like(both).index_add(2, node, both) * live[:, None]).flatten(1)}
        if name == "rating":
            ratio = np.nan_to_num(end_ratings(case, np.ones(case.n_branch)), posinf=0).ravel()
            return {name: change.repeat(1, 2) * tensor(ratio, change) / base}
        if name in ("vm_min", "vm_max"):
            is_tightest = values[name] == getattr(batch, name)[:, node]
            return {name: torch.zeros_like(change).index_add(1, node, change * is_tightest)}
        if name in ("interface_min", "interface_max"):
            rows, field = self.grid.rows, "row_lower" if name.endswith("min") else "row_upper"
            is_own = (rows.table == "interfaces") & (rows.element == np.arange(change.shape[1])[:, None])
            return {field: change @ tensor(is_own / base, change)}
        on = values.get("generator_on", tensor(case.generators.in_service, change)) != 0
        first, width = case.n_gen * name.startswith("qg"), len(self._constants["is_untied"])
        change = pad(change * on * live[:, node[case.generators.bus.tolist()]], (first, width - first - case.n_gen))
        if name.startswith("cost"):
            is_part = np.arange(len(self.grid.injections)) < self.grid.injections.reserves.start
            power, of_entries = (
                1 + (name == "cost_quadratic"),
                change[:, self.constant("quantity", change)] * tensor(is_part, change),
            )
            return {"cost": pad(of_entries[..., None] * base**power, (power, batch.cost.shape[2] - power - 1))}
        field = "lower" if name.endswith("min") else "upper"
        limit = self.times("parts", getattr(batch, field).detach().nan_to_num(0, 0, 0).T).T
        moved = self.split(limit + change / base)
        return {field: moved - moved.detach()}

    def split(self, quantities: Tensor) -> Tensor:
        """As `Injections.split`."""
        quantity, start, end, origin = (
            self.constant(name, quantities) for name in ("quantity", "start", "end", "origin")
        )
        return quantities[:, quantity].clamp(start, end) - origin

    def injection(self, values: Values, batch: Any) -> Tensor:
        """(n, n_injection) p.u. The qg of a unit with a fixed power factor follows from its pg."""
        like = values["pg"]
        pg, qg, dc_line_p, *others = (
            values.get(name, like.new_zeros(len(like), len(getattr(self.case, STATE[name])))) for name in DISPATCH
        )
        quantities = torch.cat([pg, qg, -dc_line_p, *others], dim=1) * self.constant("is_untied", like)
        injection = self.split(quantities / self.case.base_mva)
        return self._with_reserves(injection, batch) if len(self.grid.injections.holders.unit) else injection

    def _with_reserves(self, injection: Tensor, batch: Any) -> Tensor:
        """They follow from the dispatch. Their gradient is that of a unit which holds all of its headroom."""
        injections, holders = self.grid.injections, self.grid.injections.holders
        arrays = Batch._make(each.numpy(force=True) for each in batch)
        filled = injection.numpy(force=True).astype(float)
        fill_reserves(self.grid, arrays, filled)
        held = filled[:, injections.reserves]
        is_headroom = np.isclose(held, deliverable(self.grid, arrays, filled)) & (held > 0) & (held < holders.most)
        pg = self.times("parts", injection.T).T[:, holders.unit.tolist()]
        reserves = tensor(held, pg) - tensor(holders.sign * is_headroom, pg) * (pg - pg.detach())
        return torch.cat([injection[:, : injections.reserves.start], reserves], dim=1)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tensors": {}}


def tensor(values: Array, like: Tensor) -> Tensor:
    return torch.tensor(values, dtype=like.dtype if values.dtype.kind == "f" else None, device=like.device)


def tensors_of(batch: Batch, like: Tensor) -> Any:
    """The same fields as tensors."""
    return Batch._make(tensor(values, like) for values in batch)
