"""Answers and bounds of max-cut and QUBO, against brute force in exact arithmetic and against SciPy's solvers."""

import math
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, linprog, minimize

from opfnet.discrete.maxcut import cheap, random_graph, sdp, search, solve_maxcut, solve_qubo
from opfnet.discrete.maxcut.graphs import WEIGHTS


class Chance:
    """A gate that knows nothing."""

    def __init__(self, chance):
        self.chance, self.rng = chance, np.random.default_rng(0)

    def start(self, _):
        return self.rng.random() < self.chance

    go_on = start


def bits(n):
    return (np.arange(2**n)[:, None] >> np.arange(n)) & 1


def exact_best(values, terms):
    """The largest sum of `terms(k)` as a fraction, among the k whose floating-point `values` come near the top."""
    near = np.flatnonzero(values >= values.max() - 1e-13 * np.abs(values).max())
    return max(sum(map(Fraction, terms(k)), Fraction()) for k in near[np.argsort(-values[near])[:40]])


def brute_cut(graph):
    x = np.pad(bits(len(graph) - 1), ((0, 0), (1, 0)))
    return exact_best(((x @ graph) * (1 - x)).sum(axis=1), lambda k: graph[np.outer(x[k], 1 - x[k]) == 1])


def check(graph, result, best):
    assert result.cut == math.fsum(graph[np.outer(result.sides, 1 - result.sides) == 1])
    assert best <= Fraction(result.bound)
    assert result.status == "optimal"
    assert result.bound - result.cut <= 1e-12 * np.abs(graph).sum() + 2e-323


@pytest.fixture
def blind(monkeypatch):
    """No rounding and next to no enumeration, so that a wrong prune loses the optimum."""
    monkeypatch.setattr(search.Search, "round", lambda *arguments, **options: None)
    monkeypatch.setattr(search, "ENUMERATED", 3)


@pytest.mark.parametrize("gate", ["learned", "rule", "always", Chance(0), Chance(0.5), Chance(1)])
@pytest.mark.usefixtures("blind")
def test_the_cut_equals_brute_force_whatever_the_gate_says(gate):
    for seed, weights in enumerate([*WEIGHTS] * 2):
        graph = random_graph(11, (0.3, 0.6, 1)[seed % 3], weights=weights, seed=seed)
        result = solve_maxcut(graph, gate=gate, seed=seed)
        assert result.cut == float(brute_cut(graph))
        check(graph, result, brute_cut(graph))


@pytest.mark.usefixtures("blind")
def test_a_full_queue_turns_the_search_depth_first(monkeypatch):
    monkeypatch.setattr(search, "QUEUE_BYTES", 5000)
    graph = random_graph(13, weights="whole")
    assert solve_maxcut(graph).cut == brute_cut(graph)


@pytest.mark.parametrize("factor", [1, 0.1, 1 / 3, math.pi, 1e-300, 5e-324, 1e290, 2**53])
def test_bounds_hold_at_any_scale(factor):
    for seed, weights in enumerate(WEIGHTS):
        graph = factor * random_graph(15, 0.7, weights=weights, seed=seed)
        check(graph, solve_maxcut(graph), brute_cut(graph))


@pytest.mark.parametrize("decades", [3, 12, 200])
def test_bounds_hold_for_weights_of_mixed_sizes(decades):
    for seed in range(5):
        sizes = np.triu(10 ** np.random.default_rng(seed).uniform(-decades, decades, (15, 15)))
        graph = random_graph(15, 0.8, weights="real", seed=seed) * (sizes + sizes.T)
        check(graph, solve_maxcut(graph), brute_cut(graph))


@pytest.mark.parametrize("maximise", [False, True])
def test_qubo_equals_brute_force(maximise):
    sense = 1 if maximise else -1
    for seed, n in enumerate([1, 2, 7, 14, 14, 15]):
        q, x = np.random.default_rng(seed).normal(0, 9, (n, n)), bits(n)
        q = q.round(seed % 3) if seed < 5 else q
        best = exact_best(sense * ((x @ q) * x).sum(axis=1), lambda k, q=q, x=x: sense * q[np.outer(x[k], x[k]) == 1])
        result = solve_qubo(q, maximise=maximise)
        assert result.value == pytest.approx(result.x @ q @ result.x, rel=1e-13)
        assert float(best) == pytest.approx(sense * result.value, rel=1e-13)
        assert best <= Fraction(sense * result.bound) <= best + 1e-12 * np.abs(q).sum()


def test_graphs_with_known_cuts():
    ring = np.roll(np.eye(41), 1, axis=1)
    assert solve_maxcut(ring + ring.T).cut == 40
    assert solve_maxcut(np.ones((31, 31))).cut == 15 * 16
    assert solve_maxcut(np.full((30, 30), 0.1)).cut == pytest.approx(22.5)
    assert (
        solve_maxcut(-np.ones((20, 20))).bound == solve_maxcut(np.zeros((5, 5))).bound == solve_maxcut([[7]]).cut == 0
    )
    piece = random_graph(14, weights="real")
    assert solve_maxcut(np.kron(np.eye(30), piece)).cut == pytest.approx(30 * float(brute_cut(piece)))


def test_gates_agree_on_a_larger_graph_and_a_time_limit_keeps_a_valid_bound():
    graph = random_graph(64, seed=1)
    learned, rule, always = (solve_maxcut(graph, gate=gate) for gate in ("learned", "rule", "always"))
    assert learned.cut == learned.bound == rule.bound == always.bound
    assert learned.nodes > 1 and learned.sdp_rounds < always.sdp_rounds
    stopped = solve_maxcut(graph, time_limit=0)
    assert stopped.status == "time limit"
    assert 0.9 * learned.cut < stopped.cut <= learned.cut <= stopped.bound <= graph.sum() / 2


def test_any_duals_certify_a_valid_bound_or_none():
    rng, proved = np.random.default_rng(0), 0
    for seed in range(40):
        graph = random_graph(8, weights="whole", seed=seed)
        triangles = np.array([2 * rng.permutation(8)[:3] + rng.integers(2, size=3) for _ in range(20)], np.int16)
        multipliers, diagonal = rng.normal(0, 1, 20).astype("f"), rng.normal(0, 1, 8).astype("f")
        bounds = [
            sdp.certify(graph, graph.sum() / 4, triangles, multipliers, diagonal, 1.0, s) for s in np.arange(99.0)
        ]
        assert min(bounds) >= brute_cut(graph)
        proved += min(bounds) < math.inf
    assert proved > 20
    diagonal[3] = np.nan
    assert sdp.certify(graph, 0.0, triangles, multipliers, diagonal, 1.0, 1e6) == math.inf


@pytest.mark.parametrize("seed", range(6))
def test_the_flow_solves_the_mccormick_lp(seed):
    graph = random_graph(9, 0.6, weights="whole", seed=seed)
    pairs = list(combinations(range(9), 2))
    unit = np.eye(9 + len(pairs))
    rows = [(unit[9 + k], unit[i], unit[j]) for k, (i, j) in enumerate(pairs)]
    gain = sum(graph[pair] * (xi + xj - 2 * xij) for pair, (xij, xi, xj) in zip(pairs, rows, strict=True))
    limits = [row for xij, xi, xj in rows for row in (xij - xi, xij - xj, xi + xj - xij)]
    lp = linprog(-gain, limits, [0, 0, 1] * len(pairs), bounds=[(0, k != seed) for k in range(len(unit))])
    assert cheap.mccormick_bound(graph, graph.sum() / 4, seed, math.inf) == pytest.approx(-lp.fun)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("count", [8, 60])
def test_the_row_update_solves_its_qcp_on_the_sphere_and_bounds_it_within(seed, count):
    rng = np.random.default_rng(seed)
    cost, vectors = random_graph(7, 1, weights="real", seed=seed).astype("f"), rng.normal(size=(4, 7)).astype("f")
    vectors /= np.linalg.norm(vectors, axis=0)
    triangles = [(12, 2 * j + s, 2 * k + t) for k, j in combinations(range(6), 2) for s in (0, 1) for t in (0, 1)]
    triangles = [triangles[k] for k in rng.choice(60, count, replace=False)]
    signed = np.stack([vectors.T, -vectors.T], axis=1).reshape(14, 4).astype(float)
    normals, floors = zip(*((signed[b] + signed[c], -1 - signed[b] @ signed[c]) for _, b, c in triangles), strict=True)
    others = vectors[:, :6].astype(float)
    ball = {"type": "ineq", "fun": lambda v: 1 - v @ v}
    qcp = minimize(
        lambda v: -2 * v @ others @ cost[6, :6], np.zeros(4), constraints=[LinearConstraint(normals, floors), ball]
    )
    value = cheap.update_row(cost, vectors, np.array(triangles, np.int16), 6, 2000)
    optimum = (cost[:6, :6] * (others.T @ others)).sum() - qcp.fun
    assert (qcp.x @ qcp.x > 0.999) == (count == 8)
    assert optimum - 1e-3 <= value <= (optimum + 1e-3 if count == 8 else math.inf)
