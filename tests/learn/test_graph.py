"""The graph is read as a network would read it, and must then tell what the case and its scenarios do."""

import numpy as np
import pytest
import torch

import opfnet
from opfnet.nn import Graph


def columns(names, values):
    return dict(zip(names, values.double().T, strict=True))


def test_the_features_alone_balance_an_optimum():
    case = opfnet.load_case("case89_pegase").edit("branches", 30, in_service=False)
    data = opfnet.generate(case, 4, p=0.02, q=0.02, branch_outages=1)
    graph, exact = Graph(case).double()(data[:]), data.solution
    node, edge = columns(Graph.node_features, graph.x), columns(Graph.edge_features, graph.edge_attr)
    voltage, (source, target) = torch.tensor(np.nan_to_num(exact.voltage)).flatten(), graph.edge_index
    near = voltage[source] / torch.where(edge["direction"] > 0, edge["tap"], 1)
    far = voltage[target] / torch.where(edge["direction"] < 0, edge["tap"], 1) * torch.exp(1j * edge["shift"])
    sent = near * ((near - far) * (edge["g"] + 1j * edge["b"]) + 0.5j * edge["charging"] * near).conj()
    drawn = node["pd"] + 1j * node["qd"] + (node["gs"] - 1j * node["bs"]) * voltage.abs() ** 2
    given = torch.tensor(exact.pg + 1j * exact.qg).flatten() / case.base_mva
    assert drawn.index_add(0, source, sent).index_add(0, graph.generator_node, -given).abs().max() < 1e-5
    assert len(source) == 4 * 2 * (case.n_branch - 2) and graph.num_graphs == 4
    assert (graph.batch[source] == graph.batch[target]).all() and graph.ptr.tolist() == [0, 89, 178, 267, 356]
    assert data.scenarios.branch_on[graph.batch[source], graph.edge_branch].all()


def test_scenarios_show_in_the_features():
    case = opfnet.load_case("case5_pjm")
    draws = opfnet.sample(case, 3, costs=0.2, limits=0.2, ratings=0.2, generators=[1])
    module = Graph(case)
    graph = module(draws)
    units, pg_max = columns(Graph.generator_features, graph.generator_x), draws.pg_max * draws.generator_on / 100
    np.testing.assert_allclose(units["pg_max"], pg_max.ravel(), 1e-6)
    np.testing.assert_allclose(
        units["cost_linear"] * module.price, (draws.cost_linear * draws.generator_on).ravel(), 1e-6
    )
    np.testing.assert_allclose(columns(Graph.node_features, graph.x)["pg_max"][::5], pg_max[:, :2].sum(axis=1), 1e-6)
    rating = draws.rating[graph.batch[graph.edge_index[0]], graph.edge_branch]
    np.testing.assert_allclose(graph.edge_attr[:, 0], 100 / rating, 1e-6)


def test_gradients_reach_the_demand_at_its_power_factor():
    case = opfnet.load_case("case5_pjm")
    pd = torch.tensor(case.pd[None], requires_grad=True)
    Graph(case)(pd=pd).x[:, 1].sum().backward()
    np.testing.assert_allclose(pd.grad[0, 1:4], case.qd[1:4] / case.pd[1:4] / 100, 1e-6)


@pytest.mark.parametrize(
    "name", ["infinite_limits", "zero_rating", "dc_line", "isolated_bus_with_generator", "piecewise_cost"]
)
def test_odd_cases_give_finite_features(root, name):
    case = opfnet.load_case(root / f"cases/oddities/{name}.m")
    graph = Graph(case)()
    assert all(values.isfinite().all() for values in graph)
    assert set(graph.edge_index[0].tolist()) == set(np.flatnonzero(case.buses.in_service))
    assert (graph.edge_branch < 0).sum() == 2 * len(case.dc_lines) == graph.edge_attr[:, -1].sum()
    assert graph.generator_x[:, 4].max() == 1


def test_wrong_shapes_are_named():
    graph = Graph(opfnet.load_case("case5_pjm"))
    for inputs in ({"pd": torch.ones(2, 4)}, {"pd": torch.ones(2, 5), "qd": torch.ones(3, 5)}, {"load": torch.ones(5)}):
        with pytest.raises(opfnet.InputError):
            graph(**inputs)
