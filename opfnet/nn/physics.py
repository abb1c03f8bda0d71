"""The cost of a state, and by how much it breaks each kind of constraint, as the checker measures them.

The methods other than `forward` and `worst` are in p.u. and radians, and take a Batch of tensors.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from opfnet.grid.case import Case
from opfnet.grid.rows import MATRICES
from opfnet.nn.per_unit import DISPATCH, STATE, GridModule, Values
from opfnet.run.dispatching import require_no_controls


class Flows(NamedTuple):
    """Scenarios are columns here, so that picking buses and branches copies whole rows."""

    vm: Tensor  #: (2 n_branch, n) at the from and then the to ends
    across: Tensor  #: (n_branch, n) the difference of the angles
    p: Tensor  #: (2 n_branch, n) into each end
    q: Tensor


class _Branches(GridModule):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        require_no_controls(case, f"nn.{type(self).__name__}")
        grid = self.grid
        for name in ("own", "mutual", "shunt", "current"):
            values = getattr(grid, name).ravel()[:, None]
            self.keep(**{f"{name}_p": values.real, f"{name}_q": values.imag})
        self.keep(ends=grid.ends.ravel().astype(int), limits_current=np.tile(grid.limits_current, 2)[:, None])
        for name, penalty in (("vm", grid.voltage_penalty), ("rating", grid.overload_penalty)):
            self.keep(**{f"{name}_is_hard": np.isinf(penalty), f"{name}_penalty": np.nan_to_num(penalty, posinf=0)})

    def flows(self, batch: Any, vm: Tensor, va: Tensor) -> Flows:
        ends, n_branch = self.constant("ends", vm), self.case.n_branch
        near, angles = vm.T.contiguous().index_select(0, ends), va.T.contiguous().index_select(0, ends)
        across, both = torch.sub(*angles.split([n_branch] * 2)), torch.mul(*near.split([n_branch] * 2))
        cos, sin, square = both * across.cos(), both * across.sin(), near * near
        cos, sin = torch.cat([cos, cos]), torch.cat([sin, -sin])
        own_p, own_q, mutual_p, mutual_q = (self.constant(f"{a}_{b}", vm) for a in ("own", "mutual") for b in "pq")
        p = (own_p * square).addcmul(mutual_p, cos).addcmul(mutual_q, sin, value=-1)
        q = (own_q * square).addcmul(mutual_q, cos).addcmul(mutual_p, sin)
        if not batch.branch_on.all():
            on = batch.branch_on.T.repeat(2, 1).to(vm.dtype)
            p, q = p * on, q * on
        return Flows(near, across, p, q)

    def _loads(self, flows: Flows) -> Tensor:
        """(n, 2, n_branch) what the ratings limit."""
        # The gradient of a square root is infinite at 0, which is the flow of a branch that is off.
        size = (flows.p.square() + flows.q.square() + 1e-30).sqrt()
        return (size / flows.vm.where(self.constant("limits_current", size), 1.0)).T.unflatten(1, (2, -1))


class Cost(_Branches):
    """`Cost(case)(batch, pg=pg)` is (n,) $/h.

    It also needs `qg` and the DC lines' powers where those have a cost, and `vm` and `va` where a limit is soft.
    """

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        grid, injections = self.grid, self.grid.injections
        self._is_soft = bool(np.isfinite(np.r_[grid.voltage_penalty, grid.overload_penalty]).any())
        names = np.repeat(DISPATCH, [len(getattr(case, STATE[name])) for name in DISPATCH])
        costly = names[injections.quantity[injections.cost[:, 1:].any(axis=1)]].tolist()
        self._needed = tuple(dict.fromkeys(["pg", *costly, *("vm", "va") * self._is_soft]))

    def forward(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> Tensor:
        values = self.gather(values, named, self._needed)
        batch = self.problem(values)
        vm, va = (values["vm"], torch.deg2rad(values["va"])) if self._is_soft else (None, None)
        return self.per_unit(batch, vm, va, self.injection(values, batch))

    def per_unit(self, batch: Any, vm: Any, va: Any, injection: Tensor) -> Tensor:
        total = torch.zeros_like(injection)
        for coefficient in reversed(batch.cost.unbind(2)):
            total = total * injection + coefficient
        return total.sum(dim=1) + (self._penalties(batch, vm, va) if self._is_soft else 0)

    def _penalties(self, batch: Any, vm: Tensor, va: Tensor) -> Tensor:
        """A soft rating is stretched at both ends alike, so its overload is in p.u. of the lower one."""
        live, rating = batch.reference >= 0, batch.rating.nan_to_num(posinf=1e15).unflatten(1, (2, -1))
        vm, va = vm.where(live, 1.0), va.where(live, 0.0)
        overload = ((self._loads(self.flows(batch, vm, va)) / rating).amax(dim=1) - 1).relu() * rating.amin(dim=1)
        outside = _excess(vm, batch.vm_min, batch.vm_max) * live
        return overload @ self.constant("rating_penalty", vm) + outside @ self.constant("vm_penalty", vm)


class Violations(_Branches):
    """`Violations(case)(batch, vm=, va=, pg=, qg=)` is a dict of what is broken, and 0 where a constraint holds.

    p_balance, q_balance: (n, n_bus) MW and MVAr       vm: (n, n_bus) p.u.       pg, qg: (n, n_gen) MW and MVAr
    rating: (n, n_branch) MVA, at the worse end        angle: (n, n_branch) degrees across each branch
    reference: (n, n_bus) degrees by which the reference bus of an island is off its angle
    dc_line: (n, 3 n_dc_line) MW and MVAr              rows: (n, n_row) interfaces and other linear limits
    """

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        grid, base, degree = self.grid, case.base_mva, 180 / np.pi
        #: For each kind, its units in one p.u. or radian.
        self.units = {"p_balance": base, "q_balance": base, "vm": 1.0, "pg": base, "qg": base, "rating": base}
        self.units |= {"angle": degree, "reference": degree, "dc_line": base, "rows": base}
        self.keep(**{name: getattr(grid, name) for name in ("angle_min", "angle_max", "va_reference")})
        self.keep(**{name: getattr(grid.rows, name) for name in MATRICES}, supply=grid.injections.supply)

    def forward(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> Values:
        return {kind: each * self.units[kind] for kind, each in self._measure(values, named).items()}

    def worst(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> Tensor:
        """(n,) the largest of all in p.u. or radians, as `Solution.violation` is."""
        return torch.cat(list(self._measure(values, named).values()), dim=1).amax(dim=1)

    def _measure(self, given: Mapping[str, Any] | None, named: Mapping[str, Any]) -> Values:
        values = self.gather(given, named, tuple(STATE))
        batch = self.problem(values)
        state = values["vm"], torch.deg2rad(values["va"]), self.injection(values, batch)
        return {kind: each.abs() for kind, each in self.per_unit(batch, *state).items()}

    def per_unit(self, batch: Any, vm: Tensor, va: Tensor, injection: Tensor) -> Values:
        """Here the balances and the reference keep their signs."""
        n_gen, live = self.case.n_gen, batch.reference >= 0
        vm, va = vm.where(live, 1.0), va.where(live, 0.0)
        flows = self.flows(batch, vm, va)
        outside = self.times("parts", _excess(injection, batch.lower, batch.upper).T).T
        terms = injection.T, torch.cat([flows.p, flows.q]), vm.T
        rows = torch.stack([self.times(name, term) for name, term in zip(MATRICES, terms, strict=True)]).sum(dim=0)
        overload = (self._loads(flows) - batch.rating.unflatten(1, (2, -1))).amax(dim=1).relu()
        angles = self.constant("angle_min", vm), self.constant("angle_max", vm)
        is_reference = batch.reference == torch.arange(self.case.n_bus, device=vm.device)
        p_balance, q_balance = self.imbalance(batch, vm, injection, flows).chunk(2, dim=1)
        return {
            "p_balance": p_balance,
            "q_balance": q_balance,
            "vm": _excess(vm, batch.vm_min, batch.vm_max) * (live & self.constant("vm_is_hard", vm)),
            "pg": outside[:, :n_gen],
            "qg": outside[:, n_gen : 2 * n_gen],
            "rating": overload * self.constant("rating_is_hard", vm),
            "angle": _excess(flows.across.T, *angles) * batch.branch_on,
            "reference": (va - self.constant("va_reference", vm)) * is_reference,
            "dc_line": outside[:, 2 * n_gen :],
            "rows": _excess(rows.T, batch.row_lower, batch.row_upper),
        }

    def imbalance(self, batch: Any, vm: Tensor, injection: Tensor, flows: Flows) -> Tensor:
        """(n, 2 n_bus) the P and then the Q that is missing."""
        vm, drawn = vm.T.contiguous(), []
        for part, flow in (("p", flows.p), ("q", flows.q)):
            at_bus = self.constant(f"current_{part}", vm).addcmul(self.constant(f"shunt_{part}", vm), vm) * vm
            drawn.append(at_bus.index_add(0, self.constant("ends", vm), flow))
        missing = (torch.cat(drawn) - self.times("supply", injection.T)).T + batch.load
        return missing * (batch.reference >= 0).repeat(1, 2)


def _excess(values: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    return (lower - values).relu() + (values - upper).relu()
