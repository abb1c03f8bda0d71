"""How the cost of an optimum changes with each control that is held."""

from __future__ import annotations

import numpy as np

from opfnet.grid.answers import Answers
from opfnet.grid.network import Network
from opfnet.grid.tables import Array


def cost_slopes(network: Network, answers: Answers) -> Array:
    """(n, n_setting) the gradient of the Lagrangian. docs/architecture.md has the derivatives of a branch's power."""
    controls, point, n = network.controls, answers.point, len(answers.cost)
    rows, (taps, _, _) = controls.branch, controls.split(point.setting)
    ends, price = network.ends[:, rows], point.price.reshape(n, 2, -1)
    flow, vm = answers.flow.reshape(n, 2, 2, -1)[..., rows], point.vm[:, ends]
    power, of_rows = flow[:, 0] + 1j * flow[:, 1], (point.row_dual @ network.rows.of_flows).reshape(n, 2, 2, -1)
    of_rating = point.rating_dual.reshape(n, 2, -1)[..., rows] / np.where(network.limits_current[rows], vm, 1)
    weight = price[:, :, ends] + of_rows[..., rows]
    weight = weight[:, 0] - 1j * weight[:, 1] + of_rating * np.exp(-1j * np.angle(power))
    vm[:, 0] *= controls.nominal[: len(rows)] / taps
    own = network.own[:, rows] * vm**2 * (power != 0)
    mutual = weight * (power - own)
    by_tap = -(2 * weight[:, 0] * own[:, 0] + mutual.sum(axis=1)).real / taps
    by_position = -price[:, 1, controls.bank_bus] * controls.per_step * point.vm[:, controls.bank_bus] ** 2
    return np.hstack([by_tap, (mutual[:, 0] - mutual[:, 1]).imag, by_position])
