"""Networks as gradient descent sees them. Each gives its errors on some rows, and its outputs for the physics."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.learn.examples import Examples, Rows
from opfnet.learn.network import Surrogate
from opfnet.learn.own import Own
from opfnet.learn.regression import Pairs, regress, with_intercept
from opfnet.nn.per_unit import GridModule

SAMPLE = 2048  #: rows that set the scales of the terms, and rows of a pass that needs no gradient
RANK = 256  #: of the basis of the outputs
NARROW = 64  #: combinations of the inputs that the hidden layers of a large network see
CODE_WEIGHT = 10.0  #: a row of codes has a length of about 1, so this makes one code about as large as an output
PHYSICS_ROWS = 8  #: of each batch of a large network


class Differences(GridModule):
    """From standardised voltages, their standardised differences across branches.

    Flows depend on those small differences, which an error in the voltages themselves hardly shows.
    """

    def __init__(self, examples: Examples) -> None:
        super().__init__(examples.case)
        n_bus, is_used = self.case.n_bus, examples.rows.batch.branch_on.any(axis=0)
        pairs = np.unique(np.sort(self.grid.ends[:, is_used], axis=0), axis=1)
        signs, rows = np.repeat([1.0, -1.0], pairs.shape[1]), np.tile(np.arange(pairs.shape[1]), 2)
        across = sparse.csr_array((signs, (rows, pairs.ravel())), shape=(pairs.shape[1], n_bus))
        both = sparse.block_diag([across, across], "csr") @ sparse.diags_array(examples.outputs.spread[: 2 * n_bus])
        self.deviation = (both @ examples.rows.targets[:SAMPLE, : 2 * n_bus].T).std(axis=1) + 1e-5
        self.keep(across=sparse.diags_array(1 / self.deviation) @ both)

    def forward(self, outputs: Tensor) -> Tensor:
        return self.times("across", outputs[:, : 2 * self.case.n_bus].T.contiguous()).T


class Learner(nn.Module):
    """`forward(rows)` gives a list of errors (n, any), and the voltages and injections of the first rows."""

    def coded(self, rows: Rows) -> Rows:
        """The rows with whatever the learner would otherwise work out at each step."""
        return rows

    def tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(values).to(next(self.parameters()).device)


class OfUser(Learner):
    def __init__(self, own: Own, differences: Differences) -> None:
        super().__init__()
        self.own, self.differences = own, differences

    def forward(self, rows: Rows) -> tuple[list[Tensor], Tensor]:
        outputs = self.own(rows.batch)
        if not rows.targets.size:
            return [], outputs
        errors = outputs - self.tensor(rows.targets)
        return [errors, self.differences(errors)], outputs


class Whole(Learner):
    """The built-in network. A second head learns the differences, so that the hidden layers come to hold them."""

    def __init__(self, network: Surrogate, differences: Differences) -> None:
        super().__init__()
        self.network, self.differences = network, differences
        self.second_head = _blank(nn.Linear(network.head.in_features, len(differences.deviation)))
        _blank(network.head)

    def forward(self, rows: Rows) -> tuple[list[Tensor], Tensor]:
        features, targets = self.network.features(self.tensor(rows.features)), self.tensor(rows.targets)
        outputs = self.network.head(features)
        return [outputs - targets, self.second_head(features) - self.differences(targets)], outputs

    def finish(self) -> Surrogate:
        _round(self.network)
        return self.network


class LowRank(Learner):
    """The built-in network as a linear regression, plus hidden layers that learn the rest in a small basis.

    The basis spans what the regression misses most. With labels, the hidden layers see only the regression's own
    predictions along it: of thousands of demands, a few combinations decide which limits bind.
    """

    def __init__(
        self, examples: Examples, hidden: Sequence[int], differences: Differences, split: Sequence[Array], labels: bool
    ) -> None:
        super().__init__()
        self.differences, self.labels = differences, labels
        rows, n_bus = examples.rows, examples.case.n_bus

        def pairs(chosen: Array) -> Pairs:
            for part in in_parts(chosen):
                yield with_intercept(torch.from_numpy(rows.features[part])), torch.from_numpy(rows.targets[part])

        weight, bias = regress(pairs(split[0]), pairs(split[1]), examples.inputs.totals, torch.float32)
        inputs, targets = (torch.from_numpy(values[split[0][: 2 * SAMPLE]]) for values in (rows.features, rows.targets))
        missed = self._extended(targets - torch.addmm(bias, inputs, weight.T))
        basis = torch.svd_lowrank(missed, min(RANK, *missed.shape))[2]
        unit = (missed @ basis).norm(dim=1).mean() + 1e-9
        deviation = (missed @ basis).std(dim=0) / unit
        narrowing = self._narrowing(inputs, self._extended(weight.T) @ basis[:, :NARROW]) if labels else None
        n_primal = int(np.searchsorted(examples.outputs.learned, 2 * n_bus + len(network_of(examples.case).injections)))
        self.regression, self.coding = (weight, bias), basis / unit
        constants = {
            "narrowing": narrowing,
            "scale": (deviation * deviation.mean()).sqrt() if labels else deviation,
            "primal_weight": weight[:n_primal].T.contiguous(),
            "primal_bias": bias[:n_primal],
            "primal_basis": (unit * basis[:n_primal]).T.contiguous(),
        }
        for name, values in constants.items():
            self.register_buffer(name, values, persistent=False)
        n_input = rows.features.shape[1] if narrowing is None else narrowing.shape[1]
        self.network = Surrogate(n_input, hidden, basis.shape[1])
        _blank(self.network.head)

    def _extended(self, outputs: Tensor) -> Tensor:
        """With the differences, which together weigh as much as the outputs do."""
        differences = self.differences(outputs)
        return torch.cat([outputs, differences * math.sqrt(outputs.shape[1] / max(differences.shape[1], 1))], dim=1)

    @staticmethod
    def _narrowing(inputs: Tensor, directions: Tensor) -> Tensor:
        """Half whitened, so that the combinations that matter most stay the largest."""
        _, sizes, axes = torch.linalg.svd(inputs @ directions, full_matrices=False)
        sizes = sizes.clamp(min=1e-4 * sizes[0] + 1e-20)
        return directions @ axes.T * 3 * (len(inputs) / (sizes * sizes[0])).sqrt()

    def coded(self, rows: Rows) -> Rows:
        if not self.labels:
            return rows
        (weight, bias), basis = self.regression, self.coding
        of_features, offset = self._extended(weight.T) @ basis, self._extended(bias[None]) @ basis
        codes = [
            self._extended(torch.from_numpy(rows.targets[part])) @ basis
            - torch.from_numpy(rows.features[part]) @ of_features
            for part in in_parts(np.arange(len(rows.features)))
        ]
        return rows._replace(codes=(torch.cat(codes) - offset).numpy())

    def forward(self, rows: Rows) -> tuple[list[Tensor], Tensor]:
        inputs, first = self.tensor(rows.features), slice(PHYSICS_ROWS if self.labels else None)
        seen = inputs @ self.get_buffer("narrowing") if self.labels else inputs
        codes = self.network(seen) * self.get_buffer("scale")
        linear = torch.addmm(self.get_buffer("primal_bias"), inputs[first], self.get_buffer("primal_weight"))
        errors = [(codes - self.tensor(rows.codes)) * CODE_WEIGHT] if self.labels else []
        return errors, torch.addmm(linear, codes[first], self.get_buffer("primal_basis"))

    def finish(self) -> Surrogate:
        """The same function as a plain network. With labels its head is left to be fitted."""
        small, (weight, bias) = self.network.cpu(), self.regression
        network = Surrogate(weight.shape[1], small.hidden, len(weight))
        weights = {key: values for key, values in small.state_dict().items() if key.startswith("layers")}
        if self.labels:
            weights["layers.0.weight"] = weights["layers.0.weight"] @ self.get_buffer("narrowing").cpu().T
        else:
            basis = (self.get_buffer("scale")[:, None] * self.get_buffer("primal_basis")).cpu().T
            weights["head.weight"] = basis @ small.head.weight + nn.functional.pad(weight, (0, sum(small.hidden[-1:])))
            weights["head.bias"] = basis @ small.head.bias + bias
        network.load_state_dict(weights, strict=False)
        if self.labels:
            _round(network)
        return network


def in_parts(chosen: Array) -> list[Array]:
    return np.array_split(chosen, math.ceil(len(chosen) / SAMPLE))


def _blank(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _round(network: Surrogate) -> None:
    """Hidden layers in half precision halve the file, and the head that is fitted afterwards makes up for it."""
    for weights in network.layers.parameters():
        weights.copy_(weights.half())
