"""A user's torch module in the place of the built-in layers."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from opfnet.grid.batch import Batch, make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of, sum_columns
from opfnet.grid.scenarios import nominal
from opfnet.grid.tables import Array
from opfnet.learn.encoding import Outputs
from opfnet.nn.per_unit import STATE, GridModule, tensor, tensors_of
from opfnet.support.errors import InputError


class Own(GridModule):
    """Gives the module the quantities of Scenarios, and turns its vm, va, pg and qg into standardised `Outputs`."""

    hidden = ()

    def __init__(self, case: Case, outputs: Outputs, module: nn.Module) -> None:
        super().__init__(case)
        self.module = require_module(module)
        self.keep(mean=outputs.mean[outputs.learned], spread=outputs.spread[outputs.learned])

    def forward(self, batch: Batch) -> Tensor:
        like, name = next(self.module.parameters()), type(self.module).__name__
        given = {key: tensor(values, like) for key, values in quantities_of(self.case, batch).items()}
        found = self.module({key: values.expand(batch.n, -1) for key, values in given.items()})
        if not isinstance(found, Mapping) or not found.keys() <= STATE.keys():
            got = f"the keys {', '.join(map(str, found))}" if isinstance(found, Mapping) else type(found).__name__
            raise InputError(f"network: expected {name} to return a dict of vm, va, pg and qg, got {got}")
        state = self.gather(found, {}, tuple(STATE), f"what {name} returns")
        if len(state["vm"]) != batch.n:
            raise InputError(f"network: expected {batch.n} rows from {name}, got {len(state['vm'])}")
        if torch.is_grad_enabled() and not any(each.requires_grad for each in state.values()):
            raise InputError(f"network: expected {name} to return tensors that depend on its weights, got no gradient")
        injection = self.injection(state, tensors_of(batch, state["vm"]))
        columns = torch.cat([state["va"].deg2rad(), state["vm"], injection], dim=1)
        return ((columns - self.constant("mean", columns)) / self.constant("spread", columns)).float()

    @torch.no_grad()
    def predict(self, batch: Batch) -> Array:
        return self(batch).numpy(force=True) if batch.n else np.empty((0, len(self._constants["mean"])), np.float32)

    def weights(self) -> dict[str, Array]:
        return arrays_of(self.module.state_dict())

    def load(self, weights: Mapping[str, Array]) -> Own:
        try:
            self.module.load_state_dict({key: torch.tensor(values) for key, values in weights.items()})
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"network: expected a module like the one that was trained ({cause})") from error
        return self.eval()


def require_module(module: object) -> nn.Module:
    if not isinstance(module, nn.Module) or next(module.parameters(), None) is None:
        raise InputError(f"network: expected a torch module with weights, got {module!r:.80}")
    return module


def arrays_of(state: Mapping[str, object]) -> dict[str, Array]:
    """A state_dict as arrays. numpy has no bfloat16."""
    arrays = {}
    for key, values in state.items():
        if not isinstance(values, Tensor) or values.layout != torch.strided or values.is_complex():
            raise InputError(f"network: expected only dense, real tensors in its state_dict, which {key} is not")
        arrays[key] = (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return arrays


def quantities_of(case: Case, batch: Batch) -> dict[str, Array]:
    """Each quantity of the Scenarios that give `batch`, with a row for each of them or one for all."""
    network, usual, base = network_of(case), make_batch(case), case.base_mva
    lines, rows, n_gen = case.dc_lines, network.rows, case.n_gen
    current = np.r_[network.current.real, network.current.imag] * (batch.stranded != 0)
    pd, qd = np.hsplit((batch.load + batch.stranded - current) * base, 2)
    line_on = lines.in_service & case.buses.in_service[lines.bus_from] & case.buses.in_service[lines.bus_to]
    given = {"pd": pd - sum_columns(line_on * lines.loss, network.node[lines.bus_to], case.n_bus), "qd": qd}

    def limits(some: Batch) -> Array:
        """(4, n, n_gen) pg_min, qg_min, pg_max and qg_max."""
        totals = np.broadcast_arrays(*(network.injections.totals(values) for values in (some.lower, some.upper)))
        return np.stack([each[:, first : first + n_gen] for each in totals for first in (0, n_gen)]) * base

    ranges, has_no_range = limits(batch), ~limits(usual).any(axis=0)
    is_on = ranges.any(axis=0) | (has_no_range & case.generators.in_service)
    of_units = dict(zip(("pg_min", "qg_min", "pg_max", "qg_max"), ranges, strict=True))
    for power, name in ((1, "cost_linear"), (2, "cost_quadratic")):
        cost, own = batch.cost[:, :n_gen, power], network.injections.cost[:n_gen, power]
        of_units[name] = np.where(np.isclose(cost, own, 1e-6, 0), nominal(case, name), cost / base**power)
    given |= {name: np.where(is_on, values, nominal(case, name)) for name, values in of_units.items()}
    given |= {"generator_on": is_on, "branch_on": batch.branch_on, "vm_min": batch.vm_min, "vm_max": batch.vm_max}
    given["rating"] = np.minimum(*np.hsplit(batch.rating, 2)) * base
    interfaces = rows.of("interfaces")
    for name, values in (("interface_min", batch.row_lower), ("interface_max", batch.row_upper)):
        given[name] = np.repeat(nominal(case, name)[None], len(values), axis=0)
        given[name][:, rows.element[interfaces]] = values[:, interfaces] * base
    return given
