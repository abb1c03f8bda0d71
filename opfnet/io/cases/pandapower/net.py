"""pandapower nets in, and results back into their `res_*` tables."""

from __future__ import annotations

from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from opfnet.grid.case import Case
from opfnet.io.cases.pandapower import units
from opfnet.io.cases.pandapower.branches import branches, check_tap_tables
from opfnet.io.cases.pandapower.buses import buses
from opfnet.io.cases.pandapower.loads import shunts
from opfnet.io.cases.pandapower.model import PerUnitNet
from opfnet.io.cases.pandapower.positions import require_same_grid, tables_at
from opfnet.io.cases.pandapower.results import result_tables
from opfnet.io.cases.pandapower.tables import bus_rows, optional, require
from opfnet.io.sources import damaged
from opfnet.results.frames import scenario_position
from opfnet.support.errors import InputError, extra

if TYPE_CHECKING:
    from opfnet.results.solution import Solution

_UNSUPPORTED = ("svc", "ssc", "tcsc", "vsc", "vsc_stacked", "vsc_bipolar", "b2b_vsc", "line_dc", "load_dc", "source_dc")
_ELEMENTS = (
    "line", "trafo", "trafo3w", "impedance", "switch", "ward", "shunt", "motor", "asymmetric_load", "asymmetric_sgen"
)  # fmt: skip


def case_from_net(net: Any, name: str | None = None) -> Case:
    """The net is left as it is."""
    return _read(net, name)[1]


def write_back(solution: Solution, net: Any, *, scenario: Any = None) -> None:
    """Fill the `res_*` tables and `res_cost` of the `net` that the solution's case was read from, as `runopp` does.

    Of the net's other tables, only `tap_pos` and a shunt's `step` change, where the solution's `controls` set them.

    scenario: a position or a label, if the solution has several.
    """
    extra("pandapower", "write_back")
    if scenario is not None:
        solution = solution[scenario_position(solution, scenario)]
    if len(solution) != 1:
        raise InputError(f"write_back: expected one scenario, as in solution[0] or scenario=0, got {len(solution):,}")
    status = np.ravel(solution.status)[0]
    if not (np.all(solution.solved) or (status == "infeasible" and _loses_only_islands(solution))):
        raise InputError(f"write_back: expected a state that serves all connected load, got the status {status}")
    case, (model, own) = solution.case, _read(net)
    for table in ("buses", "generators", "branches", "dc_lines"):
        if not np.array_equal(getattr(case, table).id, getattr(own, table).id):
            raise InputError(f"write_back: expected the net that {case.name} was read from, but the {table} differ")
    if set_anew := tables_at(solution, model, own):
        changed = copy(net)
        changed.update(set_anew)
        model, moved = _read(changed)
        require_same_grid(solution, own, moved)
    net.update(set_anew | result_tables(solution, model, own))
    cost = float(np.ravel(solution.served_cost)[0])
    net.update(res_cost=cost, OPF_converged=bool(status == "optimal"), converged=bool(status == "converged"))


def _loses_only_islands(solution: Solution) -> bool:
    """pandapower too gives results for the rest of a net in which a section has no supply."""
    live = ~np.isnan(solution.vm)
    unbalanced = np.abs([solution.unserved, solution.surplus, solution.surplus_q]).sum(axis=0)
    return bool(unbalanced[~live].any() and not (unbalanced[live] > 1e-6 * solution.case.base_mva).any())


def _read(net: Any, name: str | None = None) -> tuple[PerUnitNet, Case]:
    with damaged("a complete pandapower net"):
        _check(net)
        model = PerUnitNet(net)
        branch_table = branches(model)
        xward_buses = branch_table.bus_to[np.char.startswith(branch_table.id, "xward")]
        bus_table, stranded = buses(model, branch_table, xward_buses)
        generators = units.generators(net, xward_buses, stranded)
        return model, Case(
            name=name or str(net.name or "net"),
            base_mva=float(net.sn_mva),
            buses=bus_table,
            generators=generators,
            branches=branch_table,
            dc_lines=units.dc_lines(net, stranded),
            shunts=shunts(net),
            storage=units.storage(net, generators),
            has_costs=bool(len(net.poly_cost) or len(net.pwl_cost)),
        )


def _check(net: Any) -> None:
    for kind in _UNSUPPORTED:
        if kind in net:
            require(net[kind], kind, ~optional(net[kind], "in_service", True), "this kind of element is not supported")
    for kind in ("bus", *_ELEMENTS, *units.SIGNS):
        table = net[kind]
        require(table, kind, ~table.index.duplicated(), "expected each index once")
        for column in table.columns.intersection(["bus", "from_bus", "to_bus", "hv_bus", "mv_bus", "lv_bus"]):
            require(table, kind, bus_rows(net, table, column) >= 0, f"expected a bus of the net as its {column}")
    check_tap_tables(net)
    for kind in ("gen", "sgen"):
        boxed = ~(optional(net[kind], "reactive_capability_curve", False) & net[kind].in_service.to_numpy(bool))
        require(net[kind], kind, boxed, "reactive capability curves are not supported; use min_q_mvar and max_q_mvar")
    impedance = net.impedance
    symmetric = (impedance.rft_pu == impedance.rtf_pu) & (impedance.xft_pu == impedance.xtf_pu)
    require(impedance, "impedance", symmetric | ~impedance.in_service, "different r or x each way is not supported")
    if len(net.bus) and not 0 <= net.bus.index.min() <= net.bus.index.max() <= 100_000_000:
        raise InputError("expected bus indices from 0 to 100,000,000; renumber them with create_continuous_bus_index")
    if not (net.ext_grid.in_service.any() or (net.gen.slack & net.gen.in_service).any()):
        raise InputError("expected an ext_grid or a gen with slack=True in service, got neither")
