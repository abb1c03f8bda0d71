"""The layout is measured against the topology, and the picture is read back from matplotlib's artists."""

import io
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist, pdist

import opfnet
from opfnet.grid.tables import Branches, Buses, Generators
from opfnet.report import layout, plots
from opfnet.report.layout import bus_positions
from opfnet.report.network import colour_range, draw_network


@pytest.fixture(scope="module")
def case14():
    return opfnet.load_case("case14_ieee")


def graph_case(ids, links):
    first, second = np.reshape(links, (-1, 2)).T
    return opfnet.Case(
        name="graph",
        base_mva=100,
        buses=Buses(id=ids, vm_min=0.9, vm_max=1.1),
        generators=Generators(id=[1], bus=0, pg_min=0, pg_max=1, qg_min=0, qg_max=1),
        branches=Branches(id=np.arange(len(first)), bus_from=first, bus_to=second, r=0, x=0.1),
    )


def drawn(figure, kind):
    return next((artist for artist in figure.axes[0].collections if artist.get_gid() == kind), None)


def labels(figure):
    return [bar.get_ylabel() for bar in figure.axes[0].child_axes]


def render(figure):
    figure.savefig(io.BytesIO(), format="raw", dpi=30)


@pytest.fixture
def given(monkeypatch):
    """What `plot` hands to `draw_network`."""
    monkeypatch.setattr(plots, "draw_network", lambda case, *columns, **options: (*columns, options))


@pytest.mark.parametrize("name", ["case118_ieee", "case300_ieee", "case1803_snem"])
def test_distances_follow_the_topology(name):
    case = opfnet.load_case(name)
    links = coo_array((np.ones(case.n_branch), (case.branches.bus_from, case.branches.bus_to)), (case.n_bus,) * 2)
    hops, points = shortest_path(links, directed=False, unweighted=True, indices=range(100)), bus_positions(case)
    assert np.corrcoef(hops.ravel(), cdist(points[:100], points).ravel())[0, 1] > 0.8


def test_small_grids_are_untangled(case14):
    z = bus_positions(case14) @ [1, 1j]
    for (a, b), (c, d) in combinations(zip(z[case14.branches.bus_from], z[case14.branches.bus_to], strict=True), 2):
        if len({a, b, c, d}) == 4:
            matrix = [[(b - a).real, (c - d).real], [(b - a).imag, (c - d).imag]]
            shares = np.linalg.solve(matrix, [(c - a).real, (c - a).imag])
            assert not ((shares > 0) & (shares < 1)).all()
    assert pdist(bus_positions(opfnet.load_case("case118_ieee"))).min() > 0.6


def test_layout_is_kept_and_no_outage_moves_it(case14):
    opened = case14.replace(branches=case14.branches.replace(in_service=np.arange(20) > 3))
    assert bus_positions(case14) is bus_positions(case14)
    assert np.array_equal(bus_positions(opened), bus_positions(case14))


def test_islands_do_not_overlap():
    islands = [[0, 3, 6], [1, 4, 7, 8], [2], [5, 9]]
    points = bus_positions(graph_case(range(10), [(0, 3), (3, 6), (1, 4), (4, 7), (7, 8), (8, 1), (5, 9)]))
    for one, other in combinations([points[rows] for rows in islands], 2):
        assert ((one.max(axis=0) < other.min(axis=0)) | (other.max(axis=0) < one.min(axis=0))).any()


@pytest.mark.parametrize(
    ("n", "links"),
    [(1, []), (2, [(0, 1), (1, 0)]), (5, [(k, k + 1) for k in range(4)]), (1600, [(0, k) for k in range(1, 1600)])],
    ids=["one bus", "parallel", "chain", "star"],
)
def test_odd_shapes(n, links):
    case = graph_case(range(n), links)
    assert len(np.unique(bus_positions(case), axis=0)) == n and np.isfinite(bus_positions(case)).all()
    render(draw_network(case, np.zeros(n), np.zeros(len(links))))


def test_too_many_buses_need_positions(case14, monkeypatch):
    monkeypatch.setattr(layout, "MOST_BUSES", 10)
    with pytest.raises(opfnet.InputError, match="at most 10 buses to lay out, got 14"):
        case14.plot()
    frame = pd.DataFrame({"x": np.arange(14.0), "y": np.arange(14) % 3}, case14.buses.id)[::-1]
    for positions in (frame, {str(id_): tuple(point) for id_, point in frame.iterrows()}):
        units = drawn(case14.plot(positions=positions), "with a generator").get_offsets()
        assert sorted(units.tolist()) == frame.loc[[1, 2, 3, 6, 8]].to_numpy().tolist()


def test_a_case_is_drawn_at_its_own_coordinates_and_with_its_names():
    case = graph_case([1, 2, 3, 4], [(0, 3), (1, 3), (2, 3)])
    where = {"Abel": (0, 0), "Adams": (6, 0), "Adler": (0, 3)}
    case = case.edit("buses", [1, 2, 3], name=list(where), x=[0, 6, 0], y=[0, 0, 3])
    star = case.edit("buses", 4, is_inner=True)
    for figure in (star.plot(), star.edit("buses", x=np.nan).plot(positions=where)):
        assert drawn(figure, "bus").get_offsets().tolist() == [[6, 0], [0, 3], [2, 1]]
        assert set(where) <= {text.get_text() for text in figure.axes[0].texts}
    for figure in (
        star.edit("buses", x=np.nan).plot(),
        star.edit("buses", x=0, y=0).plot(),
        star.plot(positions="topology"),
    ):
        assert np.array_equal(drawn(figure, "bus").get_offsets(), bus_positions(case)[1:])


def test_names_do_not_cover_each_other():
    case = opfnet.load_case("case118_ieee")
    figure = case.edit("buses", name=[f"Substation {k}" for k in range(118)]).plot()
    render(figure)
    boxes = [text.get_window_extent() for text in figure.axes[0].texts if text.get_text().startswith("Sub")]
    assert len(boxes) > 15 and not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_each_row_gets_its_own_colour_and_style(case14):
    values, loading = np.r_[np.arange(13.0), np.nan], np.r_[np.zeros(19), 100]
    case = case14.replace(branches=case14.branches.replace(in_service=np.arange(20) != 5))
    figure, points = draw_network(case, values, loading, marked=[2]), bus_positions(case)
    for kind, row in (("outage", 2), ("out of service", 5), ("at its rating", 19)):
        (path,) = drawn(figure, kind).get_segments()
        assert np.allclose(path[[0, -1]], points[[case.branches.bus_from[row], case.branches.bus_to[row]]])
    assert len(drawn(figure, "branch").get_segments()) == 18
    buses = drawn(figure, "bus")
    fills = buses.get_facecolors()[np.argsort(cdist(buses.get_offsets(), points).argmin(axis=1)), :3]
    assert (np.diff(fills[:-1].sum(axis=1)) < 0).all(), "a higher value is darker"
    assert np.ptp(fills[-1]) < 0.05, "NaN is grey"


def test_one_extreme_price_leaves_the_scale_alone(case14):
    prices = np.r_[np.linspace(20, 30, 13), 5000]
    assert colour_range(prices) == (20, 30)
    assert colour_range(np.arange(100.0)) == (0, 99)
    assert colour_range(np.r_[np.full(13, 20.0), 50]) == (20, 50)
    assert np.ptp(colour_range(20 + 1e-7 * np.arange(14))) > 0.1, "rounding is not shown as a spread"
    assert labels(draw_network(case14, prices)) == ["price, $/MWh\nmax 5,000"]


def test_names_are_not_read_as_formulas():
    name = r"$\nosuch{$"
    figure = draw_network(graph_case([name, "b"], [(0, 1)]), [1, 2], bus_label=name, title=name)
    render(figure)
    assert name in [text.get_text() for text in figure.axes[0].texts]


def test_draws_in_given_axes(root):
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert opfnet.solve(opfnet.load_case(root / "cases/oddities/dc_line.m")).plot(ax=left) is figure
    assert len(drawn(figure, "DC line").get_segments()) == 1 and not right.collections


def test_scenarios_give_mean_price_and_highest_loading(case14, given, monkeypatch):
    monkeypatch.setattr(plots, "CELLS", 28)
    result = opfnet.solve(case14, opfnet.Scenarios(pd=np.outer([0.5, 9, 1.1, 0.8], case14.pd), index=list("abcd")))
    price, loading, options = result.plot()
    assert np.allclose(price, result.price[[0, 2, 3]].mean(axis=0))
    assert np.allclose(loading, result.loading[[0, 2, 3]].max(axis=0))
    assert "3 solved of 4" in options["title"]
    for scenario in (2, -2, "c"):
        assert np.array_equal(result.plot(scenario, colour="vm")[0], result.vm[2])
    for scenario in (4, "e", [0, 1], 1.5):
        with pytest.raises(opfnet.InputError, match="scenario: expected a position below 4"):
            result.plot(scenario)


def test_infeasible_scenario_shows_the_outage_and_the_lost_load(case14, given):
    cut = case14.branches.bus_to == 13
    lost, _, options = opfnet.solve(case14, opfnet.Scenarios(branch_on=~cut)).plot()
    assert np.isnan(lost[:13]).all() and lost[13] == pytest.approx(case14.pd[13])
    assert options["bus_label"] == "unserved load, MW" and np.array_equal(options["marked"], cut)


def test_solution_without_prices_shows_voltages(case14):
    assert labels(opfnet.repair(opfnet.solve(case14, method="dc")).plot())[0].startswith("voltage")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bus_values": np.ones((2, 14))}, r"bus_values: expected 14 numbers.*\(2, 14\)"),
        ({"loading": ["high"] * 20}, "loading: expected 20 numbers"),
        ({"marked": [20]}, "marked: expected rows of the branch table, from 0 to 19"),
        ({"positions": {1: (0, 0)}}, "for bus 2, got None"),
        ({"positions": {1: (0, np.nan)}}, "for bus 1"),
        ({"positions": np.zeros((14, 2))}, "positions: expected a mapping"),
        ({"ax": 3}, "ax: expected matplotlib Axes"),
    ],
)
def test_bad_input_is_named(case14, options, message):
    with pytest.raises(opfnet.InputError, match=message):
        draw_network(case14, **options)
