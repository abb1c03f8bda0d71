"""What training minimises, with labels and without."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from opfnet.learn.examples import Examples, Rows, typical_price
from opfnet.learn.learners import Differences, Learner
from opfnet.learn.neighbours import NEAR
from opfnet.nn.per_unit import GridModule, tensors_of
from opfnet.nn.physics import Cost, Violations
from opfnet.nn.projection import Projection
from opfnet.run.starting import nominal_optimum

BEND = 0.1  #: standard deviations; beyond it an error counts linearly, so rare scenarios do not dominate
#: The penalty on each p.u. or radian, in typical prices and for the default `physics`. The others have 3.
PENALTIES = {"p_balance": 1.0, "q_balance": 0.5, "vm": 30.0, "angle": 30.0}
SMOOTH = 0.01  #: p.u.; a smaller imbalance counts by its square


class _Loss(GridModule):
    def __init__(self, examples: Examples, projection: Projection, physics: float) -> None:
        super().__init__(examples.case)
        outputs, width = examples.outputs, 2 * self.case.n_bus + len(self.grid.injections)
        self.projection, self.physics, self.violations = projection, physics, Violations(self.case)
        learned = outputs.learned[outputs.learned < width]
        self.keep(learned=learned, spread=outputs.spread[learned], mean=outputs.mean[:width])

    def columns(self, outputs: Tensor) -> tuple[Tensor, ...]:
        """va, vm and the injections, from standardised outputs."""
        learned, spread, mean = (self.constant(name, outputs) for name in ("learned", "spread", "mean"))
        values = mean.expand(len(outputs), -1).index_add(1, learned, outputs[:, : len(learned)] * spread)
        return values.split([self.case.n_bus, self.case.n_bus, len(self.grid.injections)], dim=1)

    def state(self, outputs: Tensor, rows: Rows) -> tuple[Any, Tensor, Tensor, Tensor]:
        """The batch, the projected vm and va, and the injections."""
        va, vm, injection = self.columns(outputs)
        return tensors_of(rows.batch, outputs), *self.projection.per_unit(vm, va, rows.void), injection


class Labelled(_Loss):
    """The learner's errors, those of the projected voltages, and the imbalance of the predicted state."""

    def __init__(self, examples: Examples, projection: Projection, physics: float, differences: Differences) -> None:
        super().__init__(examples, projection, physics)
        grid, n_bus = self.grid, self.case.n_bus
        # A bus between short branches turns the least error of a voltage into a large imbalance.
        stiffness = np.tile(np.bincount(grid.ends.ravel(), np.abs(grid.mutual).ravel(), n_bus), 2) + 1e-9
        typical = np.median(differences.deviation) if len(differences.deviation) else 1.0
        self.keep(per_imbalance=1 / (typical * np.maximum(stiffness, np.median(stiffness))))
        self.per_voltage = 1 / float(examples.outputs.spread[: 2 * n_bus].mean())

    def forward(self, learner: Learner, rows: Rows, near: Rows | None = None) -> Tensor:
        """`near` holds a neighbour of each row. An error's change on the way there is that of a sensitivity."""
        errors, outputs = learner(rows)
        first = rows if len(outputs) == rows.batch.n else rows.take(slice(len(outputs)))
        batch, vm, va, injection = self.state(outputs, first)
        true_va, true_vm, _ = self.columns(learner.tensor(first.targets))
        loss = 0.25 * _size(torch.cat([va - true_va, vm - true_vm], dim=1) * self.per_voltage) + sum(map(_size, errors))
        if self.physics:
            imbalance = self.violations.imbalance(batch, vm, injection, self.violations.flows(batch, vm, va))
            loss = loss + self.physics * _size(imbalance * self.constant("per_imbalance", vm))
        if near is not None:
            changes = zip(learner(near)[0], errors, strict=True)
            loss = loss + sum(_size((there - here) / NEAR) for there, here in changes)
        return loss


class Unlabelled(_Loss):
    """The cost, with a penalty on each violation, relative to what the case's own demand pays at a typical price.

    Missing power is also bought at the case's own prices. Otherwise making too little would always save money, and only
    a penalty above the highest price could prevent it.
    """

    def __init__(self, examples: Examples, projection: Projection, physics: float) -> None:
        super().__init__(examples, projection, physics)
        optimum, self.cost = self.case.built(nominal_optimum), Cost(self.case)
        self.price = typical_price(optimum) if np.isfinite(optimum.price).any() else _typical_slope(examples)
        prices = (
            np.nan_to_num(optimum.price[0])
            if np.isfinite(optimum.price).any()
            else np.repeat([self.price, 0], self.case.n_bus)
        )
        self.keep(prices=prices / self.price)
        self.demand = float(np.abs(examples.rows.batch.load[:, : self.case.n_bus]).sum(axis=1).mean()) + 1e-9

    def forward(self, learner: Learner, rows: Rows, near: None = None) -> Tensor:
        batch, vm, va, injection = self.state(learner(rows)[1], rows)
        broken = self.violations.per_unit(batch, vm, va, injection)
        missing = torch.cat([broken["p_balance"], broken["q_balance"]], dim=1)
        cost = self.cost.per_unit(batch, vm, va, injection) / self.price + missing @ self.constant("prices", vm)
        sizes = {
            kind: _size(each, SMOOTH if "balance" in kind else 0.1 * SMOOTH) * each.shape[1]
            for kind, each in broken.items()
        }
        penalty = sum(PENALTIES.get(kind, 3.0) * size for kind, size in sizes.items())
        return (cost.mean() + 10 * self.physics * penalty) / self.demand


def _typical_slope(examples: Examples) -> float:
    """For a case that cannot serve its own demand, and so has no prices."""
    slopes = np.abs(examples.rows.batch.cost[0, :, 1])
    return float(slopes[slopes > 0].mean()) if slopes.any() else 1.0


def _size(errors: Tensor, bend: float = BEND) -> Tensor:
    return smooth_l1_loss(errors, errors.new_zeros(()).expand_as(errors), beta=bend) if errors.numel() else errors.sum()
