"""What training minimises."""

from __future__ import annotations

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss

from opfnet.grid.equations import build_equations
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.learn.examples import Examples, Rows
from opfnet.learn.network import Surrogate

SAMPLE = 2048  #: rows that set the scales of the terms
BEND = 0.1  #: standard deviations; beyond it an error counts linearly, so rare scenarios do not dominate


class Loss(nn.Module):
    """The errors of the outputs and of the projected voltages, and the imbalance of the predicted state.

    Flows depend on the small differences of voltages across branches, which an error in the voltages themselves hardly
    shows. A second head learns those differences, so that the hidden layers come to hold them.
    """

    def __init__(self, examples: Examples, network: Surrogate, physics: float) -> None:
        super().__init__()
        grid, outputs, n_bus = network_of(examples.case), examples.outputs, examples.case.n_bus
        equations = build_equations(grid, examples.rows.branch_on.max(axis=0), np.ones(n_bus, bool))
        self.physics, self.n_bus = physics, n_bus
        sample = Rows(*(values[:SAMPLE] for values in examples.rows))

        pairs = np.arange(equations.n_pair)
        across = sparse.csr_array(
            (np.repeat([1.0, -1.0], len(pairs)), (np.tile(pairs, 2), np.r_[equations.pair_from, equations.pair_to])),
            shape=(len(pairs), n_bus),
        )
        differences = sparse.block_diag([across, across], "csr") @ sparse.diags_array(outputs.spread[: 2 * n_bus])
        deviation = (differences @ sample.targets[:, : 2 * n_bus].T).std(axis=1) + 1e-5
        self._keep("differences", sparse.diags_array(1 / deviation) @ differences)
        self.second_head = nn.Linear(network.head.in_features, 2 * len(pairs))

        is_injection = (outputs.learned >= 2 * n_bus) & (outputs.learned < 2 * n_bus + len(grid.injections))
        columns, supply = outputs.learned[is_injection], grid.injections.supply
        self.injections = slice(2 * n_bus, 2 * n_bus + len(columns))
        self._keep("supply", supply[:, columns - 2 * n_bus] @ sparse.diags_array(outputs.spread[columns]))
        self._keep("mean_supply", supply @ outputs.mean[2 * n_bus : 2 * n_bus + len(grid.injections), None])
        for name in ("flow", "incidence", "shunt", "pair_from", "pair_to"):
            self._keep(name, getattr(equations, name))
        self.draws_current = bool(grid.current.any())
        self._keep("current", np.r_[grid.current.real, grid.current.imag][:, None])
        # A bus between short branches turns the least error of a voltage into a large imbalance.
        stiffness = np.tile(np.bincount(grid.ends.ravel(), np.abs(grid.mutual).ravel(), n_bus), 2) + 1e-9
        self._keep("per_imbalance", 1 / (np.median(deviation) * np.maximum(stiffness, np.median(stiffness)))[:, None])
        self.per_voltage = 1 / float(outputs.spread[: 2 * n_bus].mean())

    def _keep(self, name: str, values: Array | sparse.sparray) -> None:
        if isinstance(values, np.ndarray):
            tensor = torch.tensor(values, dtype=torch.float32 if values.dtype == float else torch.long)
        else:
            entries = sparse.coo_array(values)
            places, data = torch.tensor(np.stack(entries.coords)), torch.tensor(entries.data).float()
            tensor = torch.sparse_coo_tensor(places, data, entries.shape, check_invariants=True).coalesce()
        self.register_buffer(name, tensor, persistent=False)

    def _times(self, name: str, columns: Tensor) -> Tensor:
        return torch.sparse.mm(self.get_buffer(name), columns.contiguous())

    def forward(self, network: Surrogate, rows: Rows) -> Tensor:
        inputs, targets, load, branch_on = (
            torch.from_numpy(values).to(network.head.bias.device)
            for values in (rows.features, rows.targets, rows.load, rows.branch_on)
        )
        features = network.features(inputs)
        outputs = network.head(features)
        voltage = torch.view_as_real(network.voltage(outputs, rows.void)).float()
        va, vm = (targets[:, : 2 * self.n_bus] * network.voltage_spread + network.voltage_mean).float().chunk(2, dim=1)
        missed = (voltage - torch.stack([vm * va.cos(), vm * va.sin()], dim=2)) * self.per_voltage
        differences = self._times("differences", targets[:, : 2 * self.n_bus].T).T
        imbalance = self.imbalance(voltage, outputs[:, self.injections], load, branch_on)
        return (
            _size(outputs - targets)
            + 0.25 * _size(missed)
            + _size(self.second_head(features) - differences)
            + self.physics * _size(imbalance * self.get_buffer("per_imbalance"))
        )

    def imbalance(self, voltage: Tensor, injections: Tensor, load: Tensor, branch_on: Tensor) -> Tensor:
        """(2 n_bus, n) p.u., from voltages (n, n_bus, 2) and standardised injections."""
        e, f = voltage.permute(2, 1, 0).contiguous()
        (e_from, f_from), (e_to, f_to) = (
            (e.index_select(0, end), f.index_select(0, end)) for end in map(self.get_buffer, ("pair_from", "pair_to"))
        )
        lifted = torch.cat([e * e + f * f, e_from * e_to + f_from * f_to, f_from * e_to - e_from * f_to])
        flow = self._times("flow", lifted)
        flow = flow if branch_on.all() else flow * branch_on.T.repeat(4, 1)
        drawn = self._times("incidence", flow) + self._times("shunt", lifted) + load.T
        if self.draws_current:
            drawn = drawn + self.get_buffer("current") * lifted[: self.n_bus].sqrt().repeat(2, 1)
        return drawn - self._times("supply", injections.T) - self.get_buffer("mean_supply")


def _size(errors: Tensor) -> Tensor:
    return smooth_l1_loss(errors, errors.new_zeros(()).expand_as(errors), beta=BEND)
