"""The layout of the AC problem in polar form, which the CasADi and the Pyomo model share."""

from __future__ import annotations

import numpy as np

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch, make_batch
from opfnet.grid.case import Case
from opfnet.grid.equations import build_equations
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array


class Polar:
    """Variables: va, vm, the injections and the setting. Constraints: balances, ratings, angles and rows.

    A rating bounds p² + q², or where it limits the current, p² + q² - rating²·vm².
    With `switching` the layout also holds the branches and buses that the case has out of service.
    """

    def __init__(self, case: Case, switching: bool) -> None:
        self.network = network = network_of(case)
        base = make_batch(case).row(0)
        usable = network.ends[0] != network.ends[1] if switching else base.branch_on
        self.equations = build_equations(network, usable, (base.reference >= 0) | switching)
        self.rated = np.flatnonzero(np.isfinite(network.rating) & usable)  #: from ends, and n_branch + to ends
        self.angled = np.flatnonzero((np.isfinite(network.angle_min) | np.isfinite(network.angle_max)) & usable)
        self.is_current = np.tile(network.limits_current, 2)[self.rated]
        self.rating = network.rating.ravel()[self.rated]

    def bounds(self, scenario: Batch) -> dict[str, Array]:
        network, on = self.network, scenario.branch_on
        live = scenario.reference >= 0
        held = ~live | (scenario.reference == np.arange(network.n_bus))
        va_room, balance_room = np.where(held, 0, np.inf), np.tile(np.where(live, 0, np.inf), 2)
        rating = np.where(np.tile(on, 2)[self.rated], ~self.is_current * self.rating**2, np.inf)
        angle_min = np.where(on, network.angle_min, -np.inf)[self.angled]
        angle_max = np.where(on, network.angle_max, np.inf)[self.angled]
        vm_min, vm_max, controls = (
            np.where(live, network.vm_min, 1),
            np.where(live, network.vm_max, 1),
            network.controls,
        )
        return {
            "lbx": np.concatenate([network.va_reference - va_room, vm_min, scenario.lower, controls.lower]),
            "ubx": np.concatenate([network.va_reference + va_room, vm_max, scenario.upper, controls.upper]),
            "lbg": np.concatenate([-balance_room, np.full(len(rating), -np.inf), angle_min, scenario.row_lower]),
            "ubg": np.concatenate([balance_room, rating, angle_max, scenario.row_upper]),
        }

    def flat_start(self, scenario: Batch) -> dict[str, Array]:
        boxed = np.isfinite(scenario.lower) & np.isfinite(scenario.upper)
        middle = (np.where(boxed, scenario.lower, 0) + np.where(boxed, scenario.upper, 0)) / 2
        va = self.network.va_reference[scenario.reference]
        return {"x0": np.concatenate([va, np.ones(self.network.n_bus), middle, self.network.controls.nominal])}

    def point(self, result: dict[str, Array]) -> Point:
        """From the variables `x`, the constraints `g`, and their duals `lam_x` and `lam_g`."""
        network, n_bus = self.network, self.network.n_bus
        va, vm, injection, setting = np.split(result["x"], np.cumsum([n_bus, n_bus, len(network.injections)]))
        sizes = np.cumsum([2 * n_bus, len(self.rated), len(self.angled)])
        price, of_ratings, of_angles, row_dual = np.split(result["lam_g"], sizes)
        rating_dual, angle_dual = np.zeros(2 * network.n_branch), np.zeros(network.n_branch)
        # From the dual of the squared limit to that of the limit itself.
        allowed = np.where(self.is_current, vm[network.ends.ravel()[self.rated]] ** 2, 1)
        squared = result["g"][sizes[0] : sizes[1]] + self.is_current * self.rating**2 * allowed
        rating_dual[self.rated] = np.maximum(of_ratings, 0) * 2 * np.sqrt(np.maximum(squared, 0) * allowed)
        angle_dual[self.angled] = of_angles
        vm_dual = result["lam_x"][n_bus : 2 * n_bus]
        fields = (va, vm, injection, price, vm_dual, rating_dual, angle_dual, row_dual, setting)
        return Point(*(values[None] for values in fields))
