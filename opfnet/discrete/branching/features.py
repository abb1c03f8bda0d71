"""The features of Khalil et al. (2016) for a candidate, and those of Hutter et al. (2011) for an instance."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from opfnet.discrete.branching.native import INFINITY
from opfnet.discrete.branching.node import Node

Features = dict[str, Any]
_SPREAD = ("mean", "std", "min", "max")


def khalil(node: Node) -> Features:
    """72 named arrays, with an entry for each candidate. A statistic of nothing is 0."""
    lp, fraction = node.relaxation, node.fractions
    columns = type(lp.columns)(*(values[lp.candidates] for values in lp.columns))
    own = lp.matrix[lp.candidates].tocoo()  # the candidates' entries
    owner, row, entry = own.row, own.col, own.data

    def summary(name: str, values: np.ndarray, where: Any, *statistics: str) -> Features:
        where = np.broadcast_to(where, entry.shape)
        return _grouped(name, values[where], owner[where], len(fraction), statistics)

    degree = np.array([one.getNLPNonz() for one in node.model.getLPRowsData()], float)
    features = {"cost": columns.cost, "cost_positive": columns.cost.clip(0), "cost_negative": (-columns.cost).clip(0)}
    features |= summary("degree", degree[row], True, "count", *_SPREAD)
    features |= summary("positive", entry, entry > 0, "count", *_SPREAD)
    features |= summary("negative", entry, entry < 0, "count", *_SPREAD)
    features |= {"slack": np.minimum(fraction, 1 - fraction), "ceiling": 1 - fraction}
    features |= _history(node, columns)
    features |= summary("free_degree", np.bincount(lp.matrix.indices)[row], True, *_SPREAD)
    for name in ("mean", "min", "max"):
        features[f"degree_ratio_{name}"] = _ratio(features[f"free_degree_{name}"], features[f"degree_{name}"])

    above, below = lp.rows.activity - lp.rows.lower, lp.rows.upper - lp.rows.activity
    side = np.where(above < below, lp.rows.lower, lp.rows.upper)[row]
    for name, where in (("positive", side >= 0), ("negative", side < 0)):
        features |= summary(f"to_{name}_side", entry / (abs(entry) + abs(side)), where, "min", "max")
    sums = {"positive": lp.matrix.maximum(0).sum(axis=0), "negative": -lp.matrix.minimum(0).sum(axis=0)}
    for name, where in (("positive", entry > 0), ("negative", entry < 0)):
        for other, total in sums.items():
            share = _ratio(abs(entry), total[row] + (name != other) * abs(entry))
            features |= summary(f"{name}_to_{other}", share, where, "min", "max")

    weights = {"unit": np.ones(len(degree)), "all": _ratio(1, sums["positive"] + sums["negative"])}
    weights |= {"candidates": _ratio(1, abs(own).sum(axis=0)), "dual": abs(lp.rows.dual)}
    active = np.minimum(above, below)[row] <= 1e-6
    for name, weight in weights.items():
        features |= summary(f"active_{name}", weight[row] * abs(entry), active, "sum", *_SPREAD)
        features[f"active_{name}_count"] = np.bincount(owner, weight[row] * active, len(fraction))
    return features


def _history(node: Node, columns: Any) -> Features:
    down, up = columns.pseudocost_down * node.fractions, columns.pseudocost_up * (1 - node.fractions)
    features = {"down": down, "up": up, "ratio": _ratio(up, down), "sum": up + down, "product": up * down}
    features = {f"pseudocost_{name}": values for name, values in features.items()}
    for direction, (name, share) in enumerate({"down": columns.cutoffs_down, "up": columns.cutoffs_up}.items()):
        count = np.array([variable.getNBranchings(direction) for variable in node.variables])
        features |= {f"cutoffs_{name}": share * count, f"cutoff_share_{name}": share * (count > 0)}
    return features


def hutter(node: Node) -> dict[str, float]:
    """33 named numbers, of the linear part of the problem as given. Those of the LP are NaN if it has no optimum."""
    model, variables = node.model, node.model.getVars()
    cost, lower, upper, integer = _table(
        [(one.getObj(), one.getLbOriginal(), one.getUbOriginal(), one.vtype() != "CONTINUOUS") for one in variables], 4
    )
    matrix, row_lower, row_upper = _linear_part(model, variables)
    (m, n), size, integer = matrix.shape, abs(matrix), integer > 0
    row, in_row = matrix.tocoo().row, np.diff(matrix.indptr)
    in_column, neighbours = np.bincount(matrix.indices, minlength=n), _neighbours(size)

    features: Features = {"variables": n, "constraints": m, "nonzeros": matrix.nnz}
    features |= _overall("variable_degree", in_column, *_SPREAD) | _overall("constraint_degree", in_row, *_SPREAD)
    features |= _overall("neighbours", neighbours, *_SPREAD)
    features["neighbours_q25"], features["neighbours_q75"] = np.quantile(neighbours, [0.25, 0.75])
    features["edge_density"] = _ratio(neighbours.sum(), n * (n - 1))

    sense = 1 if model.getObjectiveSense() == "minimize" else -1
    lp = milp(sense * cost, constraints=LinearConstraint(matrix, row_lower, row_upper), bounds=Bounds(lower, upper))
    slack = abs(lp.x - lp.x.round())[integer] if lp.success else np.full(1, np.nan)
    features |= _overall("lp_slack", slack, "mean", "max") | {"lp_slack_norm": np.linalg.norm(slack)}
    features["lp_objective"] = sense * lp.fun + model.getObjoffset() if lp.success else np.nan

    for name, divisor in (("constraints", m), ("degree", in_column), ("root_degree", np.sqrt(in_column))):
        features |= _overall(f"cost_over_{name}", _ratio(cost, divisor), "std")
    side = np.where(np.isfinite(row_upper), row_upper, row_lower)[row]
    features |= _overall("entry_over_side", (matrix.data / np.where(side, side, 1))[side != 0], "mean", "std")
    of_rows = _grouped("row", size.data, row, m, ("mean", "std"))
    features |= _overall("row_variation", _ratio(of_rows["row_std"], of_rows["row_mean"]), "mean", "std")
    support = (upper - lower + 1)[integer]
    features |= _overall("support", support[np.isfinite(support)], "mean", "std")
    features |= {
        "unbounded_share": _ratio(np.isinf(support).sum(), len(support)),
        "continuous_share": np.mean(~integer),
    }
    return {name: float(value) for name, value in features.items()}


def _linear_part(model: Any, variables: list[Any]) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    column = {variable.getIndex(): j for j, variable in enumerate(variables)}
    rows = [one for one in model.getConss() if one.isLinearType()]
    entries, i, j = _table(
        [
            (entry, i, column[variable.getIndex()])
            for i, row in enumerate(rows)
            for variable, entry in zip(model.getConsVars(row), model.getConsVals(row), strict=True)
        ],
        3,
    )
    lower, upper = _table([(model.getLhs(row), model.getRhs(row)) for row in rows], 2)
    return sparse.csr_array((entries, (i.astype(int), j.astype(int))), (len(rows), len(variables))), lower, upper


def _neighbours(size: sparse.csr_array) -> np.ndarray:
    """With how many others each variable shares a row. In blocks, as one long row makes the product dense."""
    columns = size.T.tocsr()
    blocks = (columns[first : first + 256] @ size for first in range(0, size.shape[1], 256))
    return np.concatenate([np.diff(block.indptr) - 1 for block in blocks]).clip(0)


def _table(rows: list[tuple[float, ...]], width: int) -> np.ndarray:
    table = np.array(rows, float).reshape(-1, width).T
    return np.where(abs(table) < INFINITY, table, np.copysign(np.inf, table))


def _ratio(a: Any, b: Any) -> np.ndarray:
    return np.divide(a, b, out=np.zeros(np.broadcast(a, b).shape), where=np.not_equal(b, 0))


def _grouped(name: str, values: np.ndarray, group: np.ndarray, n: int, statistics: tuple[str, ...]) -> Features:
    count, total = np.bincount(group, minlength=n), np.bincount(group, values, n)
    mean, least, most = _ratio(total, count), np.where(count, np.inf, 0), np.where(count, -np.inf, 0)
    with np.errstate(invalid="ignore"):
        np.minimum.at(least, group, values)
        np.maximum.at(most, group, values)
    std = np.sqrt(_ratio(np.bincount(group, (values - mean[group]) ** 2, n), count))
    found = {"count": count.astype(float), "sum": total, "mean": mean, "std": std, "min": least, "max": most}
    return {f"{name}_{statistic}": found[statistic] for statistic in statistics}


def _overall(name: str, values: np.ndarray, *statistics: str) -> Features:
    return {key: one[0] for key, one in _grouped(name, values, np.zeros(len(values), int), 1, statistics).items()}
