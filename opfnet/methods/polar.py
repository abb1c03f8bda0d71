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
    """Variables: va, vm, the injections, the setting, and what soft limits give. Constraints: balances, ratings,
    angles, rows, and the upper and then the lower ends of soft voltage ranges.

    A rating bounds p² + q², or where it limits the current, p² + q² - rating²·vm². A soft one grows by 1 + give.
    With `switching` the layout also holds the branches and buses that the case has out of service, and all ratings.
    """

    def __init__(self, case: Case, switching: bool) -> None:
        self.network = network = network_of(case)
        base = make_batch(case).row(0)
        usable = network.ends[0] != network.ends[1] if switching else base.branch_on
        self.equations = build_equations(network, usable, (base.reference >= 0) | switching)
        #: from ends, and n_branch + to ends
        self.rated = np.flatnonzero((np.isfinite(network.rating) | switching) & usable)
        self.angled = np.flatnonzero((np.isfinite(network.angle_min) | np.isfinite(network.angle_max)) & usable)
        self.is_current = np.tile(network.limits_current, 2)[self.rated]
        self.is_soft = np.tile(np.isfinite(network.overload_penalty), 2)[self.rated]
        self.rating = network.rating.ravel()[self.rated]
        self.soft_branches = np.unique(self.rated[self.is_soft] % max(network.n_branch, 1))
        self.soft_buses = np.flatnonzero(np.isfinite(network.voltage_penalty))
        self.n_give = len(self.soft_branches) + len(self.soft_buses)

    def bounds(self, scenario: Batch) -> dict[str, Array]:
        network, on, soft = self.network, scenario.branch_on, self.soft_buses
        live = scenario.reference >= 0
        held = ~live | (scenario.reference == np.arange(network.n_bus))
        va_room, balance_room = np.where(held, 0, np.inf), np.tile(np.where(live, 0, np.inf), 2)
        rating = np.where(np.tile(on, 2), scenario.rating, np.inf)[self.rated] ** 2
        rating[(self.is_current | self.is_soft) & np.isfinite(rating)] = 0.0
        angle_min = np.where(on, network.angle_min, -np.inf)[self.angled]
        angle_max = np.where(on, network.angle_max, np.inf)[self.angled]
        vm_min, vm_max = np.where(live, scenario.vm_min, 1), np.where(live, scenario.vm_max, 1)
        soft_ends, gives = np.r_[vm_max[soft], -vm_min[soft]], np.zeros(self.n_give)
        vm_min[soft], vm_max[soft] = 0.0, np.inf
        lower, upper = np.r_[scenario.lower, scenario.setting_lower], np.r_[scenario.upper, scenario.setting_upper]
        unrated = np.full(len(rating), -np.inf)
        return {
            "lbx": np.r_[network.va_reference - va_room, vm_min, lower, gives],
            "ubx": np.r_[network.va_reference + va_room, vm_max, upper, gives + np.inf],
            "lbg": np.r_[-balance_room, unrated, angle_min, scenario.row_lower, soft_ends - np.inf],
            "ubg": np.r_[balance_room, rating, angle_max, scenario.row_upper, soft_ends],
        }

    def flat_start(self, scenario: Batch) -> dict[str, Array]:
        boxed = np.isfinite(scenario.lower) & np.isfinite(scenario.upper)
        middle = (np.where(boxed, scenario.lower, 0) + np.where(boxed, scenario.upper, 0)) / 2
        va = self.network.va_reference[scenario.reference]
        return {
            "x0": np.r_[va, np.ones(self.network.n_bus), middle, self.network.controls.nominal, np.zeros(self.n_give)]
        }

    def point(self, result: dict[str, Array], scenario: Batch) -> Point:
        """From the variables `x`, the constraints `g`, and their duals `lam_x` and `lam_g`."""
        network, n_bus = self.network, self.network.n_bus
        sizes = np.cumsum([n_bus, n_bus, len(network.injections), len(network.controls.nominal)])
        va, vm, injection, setting, give = np.split(result["x"], sizes)
        sizes = np.cumsum([2 * n_bus, len(self.rated), len(self.angled), len(network.rows), len(self.soft_buses)])
        price, of_ratings, of_angles, row_dual, of_upper, of_lower = np.split(result["lam_g"], sizes)
        rating_dual, angle_dual = np.zeros(2 * network.n_branch), np.zeros(network.n_branch)
        # From the dual of the squared limit to that of the limit itself.
        allowed = np.where(self.is_current, vm[network.ends.ravel()[self.rated]] ** 2, 1)
        stretch, rating = np.ones(network.n_branch), np.nan_to_num(scenario.rating[self.rated], posinf=0)
        stretch[self.soft_branches] += give[: len(self.soft_branches)]
        subtracted = (self.is_current | self.is_soft) * (rating * np.tile(stretch, 2)[self.rated]) ** 2 * allowed
        squared = result["g"][sizes[0] : sizes[1]] + subtracted
        rating_dual[self.rated] = np.maximum(of_ratings, 0) * 2 * np.sqrt(np.maximum(squared, 0) * allowed)
        angle_dual[self.angled] = of_angles
        vm_dual = result["lam_x"][n_bus : 2 * n_bus].copy()
        vm_dual[self.soft_buses] += of_upper - of_lower
        fields = (va, vm, injection, price, vm_dual, rating_dual, angle_dual, row_dual, setting)
        return Point(*(values[None] for values in fields))
