"""An edited case takes over what its edit leaves valid, and is posed bit for bit as one that is made afresh."""

from dataclasses import is_dataclass

import numpy as np
import pytest
from scipy import sparse

import opfnet
from opfnet.grid.batch import make_batch
from opfnet.grid.network import network_of
from opfnet.methods.ac import analysis


def rich_case():
    case = opfnet.load_case("case14_ieee").edit("generators", emission_rate=0.5, reserve_up_max=50.0)
    case = case.edit("branches", [8, 9], tap_min=0.9, tap_max=1.1).edit("branches", 3, overload_penalty=50)
    case = case.edit("buses", 14, voltage_penalty=1e4).edit(
        "generators", 2, cost_points=[[0, 0], [20, 300], [60, 1500]]
    )
    case = case.add("shunts", bus=9, mvar=5, steps=3).add("reserves", requirement=20).add("emission_caps", limit=500)
    case = case.add("interfaces", branches={1: 1, 2: 1}, p_max=400).add("constraints", pg={1: 1, 2: -1}, upper=400)
    return case.add("dc_lines", bus_from=1, bus_to=10, p_max=10).replace(controls=("shunts", "taps"))


def flat(value):
    if is_dataclass(value):
        value = tuple(getattr(value, name) for name in value.__dataclass_fields__)
    if isinstance(value, tuple):
        return [leaf for part in value for leaf in flat(part)]
    value = np.asarray(value.toarray() if sparse.issparse(value) else value)
    return flat(tuple(value[name] for name in value.dtype.names)) if value.dtype.names else [value.tobytes()]


def posed(case):
    problems = (analysis.build_problem(case, sheds) for sheds in (False, True))
    return flat((network_of(case), make_batch(case), analysis.cold_start(case), *problems))


def afresh(case):
    return opfnet.Case(name="", base_mva=case.base_mva, controls=case.controls, **case.tables())


def changed(case, table, column, random):
    rows = getattr(case, table)
    values, spec = getattr(rows, column).copy(), rows.specs()[column]
    at = tuple(random.integers(values.shape))
    if spec.rows_in:
        values[at] = random.integers(len(getattr(case, spec.rows_in)))
    elif values.dtype == bool:
        values[at] ^= True
    else:
        values[at] = values[at] * 1.1 + (0.01 if spec.dtype is float else 1) if np.isfinite(values[at]) else 0.95
    return case.replace(**{table: rows.replace(**{column: values})})


@pytest.mark.parametrize("make", [lambda: opfnet.load_case("case14_ieee"), rich_case], ids=["plain", "rich"])
def test_an_edit_of_any_column_gives_the_problem_of_a_fresh_case(make):
    case, random, n_checked = make(), np.random.default_rng(21), 0
    columns = [
        (table, name)
        for table, rows in case.tables().items()
        for name, values in rows.columns().items()
        if values.size and values.dtype.kind != "U" and rows.specs()[name].dtype in (float, int, bool)
    ]
    for k in random.permutation(len(columns)):
        try:
            edited = changed(case, *columns[k], random)
            expected = posed(afresh(edited))
        except opfnet.InputError:
            continue
        assert posed(edited) == expected, columns[k]
        case, n_checked = edited, n_checked + 1
    assert n_checked > 0.8 * len(columns)
    for edited in (case.add("branches", bus_from=1, bus_to=12, r=0.1, x=0.2), case.replace(base_mva=90.0)):
        assert posed(edited) == posed(afresh(edited))


def test_a_what_if_loop_orders_the_grid_once(monkeypatch):
    orderings, order = [], analysis.order
    monkeypatch.setattr(analysis, "order", lambda *given: orderings.append(1) or order(*given))
    case = afresh(opfnet.load_case("case14_ieee"))
    edits = [
        case.edit("branches", 1, rating=180),
        case.edit("buses", 3, pd=80),
        case.edit("generators", 2, cost_linear=5),
        case.edit("branches", 4, in_service=False),
        case.edit("branches", 2, x=0.3),
    ]
    costs = [opfnet.solve(edited).cost for edited in edits]
    assert len(orderings) == 1 and len(set(costs)) == 5
    assert costs == [opfnet.solve(afresh(edited)).cost for edited in edits]
