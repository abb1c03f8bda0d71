"""What outages do to a dispatch: the limits that they break, and how each excess changes with the dispatch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from opfnet.grid.answers import Answers, Status
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of, sum_columns
from opfnet.grid.tables import Array
from opfnet.methods.flow.outages import Before, Outage, States
from opfnet.methods.flow.set_points import set_points_at
from opfnet.methods.flow.solver import start_at
from opfnet.studies.secure_adjoint import VOLTAGE_MOVE, Adjoint, After
from opfnet.studies.secure_redispatch import corrected, redispatched
from opfnet.support.parallel import in_order

T = TypeVar("T")

TOLERANCE = 1e-5  #: p.u. of power, or of voltage over VOLTAGE_MOVE, by which a limit may be exceeded
RELIEF = 0.1  #: the share by which an element is unloaded in a round while no power flow converges without it
CHUNK = 40_000  #: buses, over all the outages that a thread takes at once
#: Limits are numbered. These two, that a power flow exists and that a re-dispatch serves all load, come before the
#: ratings; then follow `vm_max` and `vm_min` of each bus.
COLLAPSE, SHORTFALL, RATINGS = range(3)


class Breaches(NamedTuple):
    """Pairs of an outage and a limit that it breaks."""

    outage: Array
    limit: Array
    excess: Array  #: in the unit of TOLERANCE

    @classmethod
    def joined(cls, parts: Sequence[Breaches]) -> Breaches:
        none = np.zeros(0, int), np.zeros(0, int), np.zeros(0)
        return cls(*map(np.concatenate, zip(none, *parts, strict=True)))

    def take(self, chosen: Array) -> Breaches:
        return Breaches(*(values[chosen] for values in self))

    def worst(self) -> float:
        return self.excess.max(initial=0.0)

    def worst_of_limits(self, n: Array) -> Breaches:
        """`n` says how many to keep of each limit."""
        return self.take(self._ranks(self.limit) < n[self.limit])

    def worst_of_outages(self, n: int) -> Breaches:
        return self.take(self._ranks(self.outage) < n)

    def _ranks(self, group: Array) -> Array:
        order, ranks = np.lexsort([-self.excess, group]), np.empty(len(group), int)
        ranks[order] = np.arange(len(order)) - np.searchsorted(group[order], group[order])
        return ranks


class Outcomes:
    """For one list of outages, which the methods take by position. `eased` has the limits that hold after them.

    `reach` is the p.u. by which each unit may be re-dispatched, or None.
    """

    def __init__(self, eased: Case, outages: Sequence[Outage], reach: Array | None, workers: int) -> None:
        self.eased, self.outages, self.reach, self.workers = eased, outages, reach, workers
        self.network, self.n_limit = network_of(eased), RATINGS + eased.n_branch + 2 * eased.n_bus
        self.adjoint: Adjoint = eased.built(Adjoint)
        #: By limit, the rating in p.u. up to 1, and else 1. Margins and tolerances are on this scale.
        self.size = np.r_[np.ones(RATINGS), self.network.rating.min(axis=0).clip(max=1), np.ones(2 * eased.n_bus)]
        self.tolerance = TOLERANCE * self.size
        self.least = np.full(len(outages), np.inf)  #: the worst excess of each, at the best dispatch seen for it
        self.least_limit = np.full(len(outages), COLLAPSE)
        self.cut_off = np.zeros(len(outages))  #: p.u. of demand that each parts from the grid
        #: At its last screen: the p.u. by which a re-dispatch raised units, NaN without one, and then of the state
        #: that it ended in, the highest share of a rating and the lowest and the highest voltage.
        self.moved, self.extremes = np.full(len(outages), np.nan), np.full((len(outages), 3), np.nan)
        self.free: dict[int, Answers] = {}  #: of those that were tried with every unit free
        self._before: tuple[Answers, Before] | None = None

    def __len__(self) -> int:
        return len(self.outages)

    def keys(self, outage: Array, limit: Array) -> Array:
        return outage * self.n_limit + limit

    def screen(self, before: Answers, chosen: Array) -> Breaches:
        is_plain = [self._grid(before).is_plain(self.outages[k]) for k in chosen]  # those are quicker among themselves
        return Breaches.joined(self._spread(partial(self._screen, before), chosen[np.argsort(is_plain, kind="stable")]))

    def linearised(self, before: Answers, keys: Array) -> tuple[Breaches, sparse.csr_array]:
        """The excess of each pair in rising `keys`, even below 0, and its slopes in the `state_of` the dispatch.

        A pair that has neither is left out.
        """
        outage, limit = np.divmod(keys, self.n_limit)
        linearise = self._of_response if self.reach is None else self._of_redispatch

        def work(chosen: Array) -> tuple[Breaches, sparse.csr_array]:
            among = np.isin(outage, chosen)
            found, slopes = linearise(before, chosen, np.searchsorted(chosen, outage[among]), limit[among])
            return found, sparse.csr_array(slopes)

        found, slopes = zip(*self._spread(work, np.unique(outage)), strict=True)
        return Breaches.joined(found), sparse.vstack(slopes, "csr")

    def excess_of(self, before: Answers, outage: Array, limit: Array) -> Array:
        """For pairs that are survived, in rising order. A re-dispatch then leaves nothing unserved."""

        def work(chosen: Array) -> Array:
            among = np.isin(outage, chosen)
            return self.excess(self.states(before, chosen))[np.searchsorted(chosen, outage[among]), limit[among]]

        return np.nan_to_num(np.concatenate([np.zeros(0), *self._spread(work, np.unique(outage))]))

    def are_hopeless(self, before: Answers, chosen: Array) -> Array:
        """Whether load is lost even if every unit may move anywhere."""

        def work(new: Array) -> dict[int, Answers]:
            answers = redispatched(self.eased, self.states(before, new).batch)
            return {k: answers.take(slice(at, at + 1)) for at, k in enumerate(new.tolist())}

        for part in self._spread(work, np.setdiff1d(chosen, list(self.free)).astype(int)):
            self.free |= part
        return np.array([self.free[k].status[0] == Status.INFEASIBLE for k in chosen], bool)

    def states(self, before: Answers, chosen: Array) -> States:
        return self._grid(before).after([self.outages[k] for k in chosen], start_at(before.point.va, before.point.vm))

    def _grid(self, before: Answers) -> Before:
        if self._before is None or self._before[0] is not before:
            self._before = before, Before(self.eased, set_points_at(self.eased, before.point))
        return self._before[1]

    def excess(self, states: States) -> Array:
        """(n, n_limit); NaN for a limit that does not apply."""
        network, vm = self.network, np.where(states.batch.reference >= 0, states.vm, np.nan)
        of_voltages = np.hstack([vm - network.vm_max, network.vm_min - vm]) / VOLTAGE_MOVE
        excess = np.hstack([np.full((len(vm), RATINGS), np.nan), self._over(states).max(axis=1), of_voltages])
        excess[~states.converged] = np.nan
        excess[~states.converged, COLLAPSE] = 1.0
        return excess

    def _sizes(self, flow: Array, vm: Array) -> tuple[Array, Array]:
        """(n, 2, n_branch) the apparent power at each end, and what its rating allows."""
        network, flow = self.network, flow.reshape(len(vm), 2, 2, -1)
        allowed = network.rating
        if network.limits_current.any():
            allowed = allowed * np.where(network.limits_current & (vm[:, network.ends] > 0), vm[:, network.ends], 1)
        with np.errstate(all="ignore"):  # a flow that diverges may hold anything
            return np.sqrt(flow[:, 0] ** 2 + flow[:, 1] ** 2), allowed

    def _over(self, states: States) -> Array:
        return np.subtract(*self._sizes(states.flow, states.vm))

    def _spread(self, work: Callable[[Array], T], chosen: Array) -> list[T]:
        """`work` on parts of `chosen`. The parts depend on no number of workers, so neither do the answers."""
        size = max(8, CHUNK // self.eased.n_bus // 8 * 8)
        parts = [chosen[first : first + size] for first in range(0, len(chosen), size)]
        return list(in_order(work, parts, max(1, min(self.workers, len(parts)))))

    def _screen(self, before: Answers, chosen: Array) -> Breaches:
        states = self.states(before, chosen)
        excess = np.nan_to_num(self.excess(states), nan=-np.inf)
        self.cut_off[chosen] = (states.batch.stranded[:, : self.eased.n_bus].clip(0) * states.cut_off).sum(axis=1)
        self.moved[chosen], self.extremes[chosen] = np.nan, self._extremes(states.flow, states.vm, states.batch)
        self.extremes[chosen[~states.converged]] = np.nan
        if self.reach is not None and len(broken := np.flatnonzero((excess > self.tolerance).any(axis=1))):
            shortfall, _, moved, after = corrected(self.eased, before, states, broken, self.reach)
            self.moved[chosen[broken]], excess[broken] = moved, -np.inf
            self.extremes[chosen[broken]] = self._extremes(after.flow, after.point.vm, states.batch.take(broken))
            excess[broken, SHORTFALL], excess[broken, COLLAPSE] = np.nan_to_num(shortfall), np.isnan(shortfall)
        worst = np.where(excess[:, COLLAPSE] > 0, np.inf, excess.max(axis=1))
        better = worst < self.least[chosen]
        self.least[chosen[better]], self.least_limit[chosen[better]] = worst[better], excess.argmax(axis=1)[better]
        at, limit = np.nonzero(excess > self.tolerance)
        return Breaches(chosen[at], limit, excess[at, limit])

    def _extremes(self, flow: Array, vm: Array, batch: Batch) -> Array:
        size, allowed = self._sizes(flow, vm)
        vm = np.where((batch.reference >= 0) & ~self.eased.buses.is_inner, vm, np.nan)
        return np.c_[(size / allowed).max(axis=(1, 2), initial=0), np.fmin.reduce(vm, 1), np.fmax.reduce(vm, 1)]

    def _of_response(self, before: Answers, chosen: Array, state: Array, limit: Array) -> tuple[Breaches, Array]:
        case, network, states = self.eased, self.network, self.states(before, chosen)
        excess = self.excess(states)[state, limit]
        state, limit, excess = (values[np.isfinite(excess)] for values in (state, limit, excess))
        of_flows, of_vm = np.zeros((len(state), 2, 2, case.n_branch)), np.zeros((len(state), case.n_bus))

        at = np.flatnonzero((limit >= RATINGS) & (limit < RATINGS + case.n_branch))
        branch = limit[at] - RATINGS
        end = self._over(states)[state[at], :, branch].argmax(axis=1)
        of_flows[at, :, end, branch] = _direction(states.flow.reshape(len(chosen), 2, 2, -1)[state[at], :, end, branch])
        of_vm[at, network.ends[end, branch]] = np.where(network.limits_current[branch], -network.rating[end, branch], 0)
        at = np.flatnonzero(limit >= RATINGS + case.n_branch)
        side, bus = np.divmod(limit[at] - RATINGS - case.n_branch, case.n_bus)
        of_vm[at, bus] = (1 - 2 * side) / VOLTAGE_MOVE

        weights = self.adjoint.carry_back(before.point, self._after(before, states), state, of_flows, of_vm)
        return self._relieved(before, Breaches(chosen[state], limit, excess), weights)

    def _of_redispatch(self, before: Answers, chosen: Array, state: Array, limit: Array) -> tuple[Breaches, Array]:
        assert self.reach is not None
        states = self.states(before, chosen)
        broken = np.flatnonzero((self.excess(states) > self.tolerance).any(axis=1))
        shortfall, slopes, *_ = corrected(self.eased, before, states, broken, self.reach)
        known = ~(shortfall <= TOLERANCE)
        limit = np.where(np.isnan(shortfall), COLLAPSE, SHORTFALL)
        found = Breaches(chosen[broken], limit, shortfall).take(known)
        weights = np.pad(slopes[known], [(0, 0), (0, 4 * self.eased.n_branch + self.eased.n_bus)])
        return self._relieved(before, found, weights)

    def _relieved(self, before: Answers, found: Breaches, weights: Array) -> tuple[Breaches, Array]:
        """Where there is no state to take slopes at, ask that what goes out carry less."""
        flows, injections = before.flow.reshape(2, 2, -1)[:, 0].T, self.network.injections
        for at in np.flatnonzero(found.limit == COLLAPSE):
            outage, case = self.outages[found.outage[at]], self.eased
            lost = np.isin(injections.quantity, [*outage.generators, *(2 * case.n_gen + k for k in outage.dc_lines)])
            quantities = injections.dispatch @ before.point.injection[0]
            of_flows = np.zeros((2, 2, case.n_branch))
            of_flows[:, 0, list(outage.branches)] = _direction(flows[list(outage.branches)]).T
            weights[at] = np.r_[lost * injections.spread(np.sign(quantities)), of_flows.ravel(), np.zeros(case.n_bus)]
            found.excess[at] = RELIEF * weights[at] @ state_of(before)
        return found, weights

    def _after(self, before: Answers, states: States) -> After:
        """A unit that holds the voltage of another bus is taken to hold its own; the next screen makes up for that."""
        injections, roles, n_bus = self.network.injections, states.roles, self.eased.n_bus
        bus = injections.row[: roles.on.shape[1]] % n_bus
        shares, is_free = roles.weight != 0, states.regime == 0
        holds = sum_columns(1.0 * ((roles.group >= 0) & ~shares & is_free), bus, n_bus) > 0
        # A unit that was at its limit already leaves it as soon as its dispatch does.
        has_moved = np.abs(states.quantities - injections.dispatch @ before.point.injection[0]) > 1e-3
        forgets = ~roles.on | (~is_free & (has_moved | ~shares))
        usable = states.converged[:, None]
        return After(
            np.where(usable, states.va, before.point.va),
            np.where(usable, states.vm, before.point.vm),
            states.batch.branch_on,
            np.asarray(roles.anchor),
            holds,
            sum_columns(roles.weight * is_free, bus, n_bus),
            injections.spread(forgets),
        )


def state_of(answers: Answers) -> Array:
    """The injections, flows and magnitudes of one answer, side by side as the matrices of Rows take them."""
    return np.nan_to_num(np.concatenate([answers.point.injection[0], answers.flow[0], answers.point.vm[0]]))


def _direction(flows: Array) -> Array:
    """(n, 2) P and Q, scaled to a size of 1."""
    return flows / np.maximum(np.hypot(*flows.T), 1e-12)[:, None]
