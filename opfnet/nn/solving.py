"""What the layers that solve have in common: tensors in, chunks on threads, and one autograd function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from opfnet.grid.batch import check_scenarios
from opfnet.grid.case import Case
from opfnet.grid.sampling import require_case
from opfnet.grid.scenarios import QUANTITIES, Scenarios, nominal, reactive_demand
from opfnet.grid.tables import Array
from opfnet.support.errors import InputError, require_options
from opfnet.support.parallel import count_workers, in_order

Arrays = dict[str, Array]
MARKS = "solved", "has_gradient"  #: the last two fields of every output


class Solved(NamedTuple):
    """Of a chunk of scenarios, in users' units."""

    fields: Arrays  #: each (n, width)
    solved: Array  #: (n,)
    has_gradient: Array
    gradients: Callable[[Arrays, Sequence[str]], Arrays]  #: from weights of fields, in the inputs named


class Solver(torch.nn.Module):
    """A layer without parameters. It solves on the CPU in float64, and answers in the type and place of its inputs."""

    output: type  #: a named tuple of fields, and then the MARKS
    own: Mapping[str, str] = {}  #: the table of each input that is no quantity of Scenarios
    constant: tuple[str, ...] = ()  #: quantities in which there is no gradient

    def __init__(self, case: Case, workers: int | None) -> None:
        super().__init__()
        self.case, self.workers = require_case(case), count_workers(workers)

    def chunk_size(self) -> int:
        raise NotImplementedError

    def solve(self, scenarios: Scenarios, own: Arrays, n: int) -> Solved:
        """One chunk of `n` scenarios in all."""
        raise NotImplementedError

    def extra_repr(self) -> str:
        return self.case.name

    def run(self, pd: Any, **given: Any) -> Any:
        """`pd` may also be a dict, such as a batch of a DataLoader, of which the keys that are inputs count."""
        tables = {**QUANTITIES, **self.own}
        require_options(type(self).__name__, given, tables)
        first = {name: pd[name] for name in tables if name in pd} if isinstance(pd, Mapping) else {"pd": pd}
        given = {name: values for name, values in (*first.items(), *given.items()) if values is not None}
        tensors = {name: self._tensor(name, values, tables[name]) for name, values in given.items()}
        leading = [values for values in given.values() if torch.is_tensor(values) and values.is_floating_point()]
        like = max(leading, key=torch.Tensor.element_size, default=torch.zeros(0, dtype=torch.float64))
        counts = {name: len(values) for name, values in tensors.items() if values.ndim == 2}
        if len(set(counts.values()) - {1}) > 1 or 0 in counts.values():
            raise InputError(f"expected one row, or the same number in each input, got {counts}")
        n = max(counts.values(), default=1)
        tensors = {"pd": torch.tensor(self.case.pd)} | tensors
        found = _Solve.apply(self, tuple(tensors), *(values.expand(n, -1) for values in tensors.values()))
        *fields, solved, has_gradient = (
            values.to(like.device) if counts else values[0].to(like.device) for values in found
        )
        return self.output(*(values.to(like.dtype) for values in fields), solved, has_gradient)

    def _tensor(self, name: str, values: Any, table: str) -> torch.Tensor:
        rows = getattr(self.case, table)
        if hasattr(values, "iloc"):
            raise InputError(
                f"{name}: expected a tensor or an array in the case's order, got labels that would be lost"
            )
        try:
            tensor = values if torch.is_tensor(values) else torch.tensor(np.array(values))
        except (TypeError, ValueError) as error:
            raise InputError(f"{name}: expected a tensor of real numbers, got {values!r:.60}") from error
        if tensor.is_complex() or tensor.ndim not in (1, 2) or tensor.shape[-1] != len(rows):
            raise InputError(
                f"{name}: expected real numbers of shape ({len(rows)},) or (n, {len(rows)}), one for each {rows.noun} "
                f"of {self.case.name}, got {tensor.dtype} of shape {tuple(tensor.shape)}"
            )
        if tensor.requires_grad and torch.is_grad_enabled() and (name.endswith("_on") or name in self.constant):
            raise InputError(f"{name}: {type(self).__name__} has no gradient in it; give {name}.detach()")
        return tensor

    def as_array(self, name: str, values: torch.Tensor) -> Array:
        """A value that is the case's own but for rounding is the case's own, so that limits which tie still do."""
        array = np.array(values.detach().cpu().double().numpy(), order="C")
        if values.is_floating_point() and values.element_size() < 8 and name in QUANTITIES:
            usual = nominal(self.case, name)
            return np.where(array == torch.tensor(usual).to(values.dtype).double().numpy(), usual, array)
        return array


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: Solver, names: tuple[str, ...], *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        arrays: dict[str, Any] = {
            name: layer.as_array(name, values) for name, values in zip(names, tensors, strict=True)
        }
        own = {name: arrays.pop(name) for name in layer.own if name in arrays}
        scenarios, n = check_scenarios(layer.case, Scenarios(**arrays)), len(tensors[0])
        size = min(layer.chunk_size(), max(-(-n // (8 * layer.workers)), 4) * 8)
        chunks = [slice(first, first + size) for first in range(0, n, size)]

        def work(rows: slice) -> Solved:
            return layer.solve(scenarios[rows], {name: values[rows] for name, values in own.items()}, n)

        ctx.layer, ctx.names, ctx.chunks, ctx.pd = layer, names, chunks, scenarios.pd
        ctx.parts = list(in_order(work, chunks, min(layer.workers, len(chunks))))
        ctx.likes = [(values.device, values.dtype) for values in tensors]
        solved, has_gradient = (np.concatenate([getattr(part, name) for part in ctx.parts]) for name in MARKS)
        ctx.is_real, outputs = {}, []
        for name in layer.output._fields[:-2]:  # type: ignore[attr-defined]
            values = np.concatenate([part.fields[name] for part in ctx.parts])
            is_real = (np.isfinite(values).T & solved).T
            # NaN would reach the other rows through any mean or norm.
            outputs.append(torch.from_numpy(np.where(is_real, values, 0.0)))
            ctx.is_real[name] = (is_real.T & has_gradient).T
        marks = torch.from_numpy(solved), torch.from_numpy(has_gradient)
        ctx.mark_non_differentiable(*marks)
        ctx.set_materialize_grads(False)
        return *outputs, *marks

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        layer, n = ctx.layer, len(ctx.pd)
        weights = {
            name: np.where(is_real, grad.numpy(), 0.0).reshape(n, -1)
            for (name, is_real), grad in zip(ctx.is_real.items(), grads, strict=False)
            if grad is not None
        }
        wanted = [name for name, is_needed in zip(ctx.names, ctx.needs_input_grad[2:], strict=True) if is_needed]
        if not weights:
            return (None,) * (2 + len(ctx.names))
        keeps_factor = "pd" in wanted and "qd" not in ctx.names
        to = wanted + ["qd"] * keeps_factor

        def work(k: int) -> Arrays:
            some = {name: values[ctx.chunks[k]] for name, values in weights.items()}
            return ctx.parts[k].gradients(some, to)

        parts = list(in_order(work, range(len(ctx.parts)), min(layer.workers, len(ctx.parts))))
        found = {name: np.concatenate([part[name] for part in parts]) for name in to}
        if keeps_factor:
            follows = (layer.case.pd != 0) & (ctx.pd != 0)
            found["pd"] += found["qd"] * np.divide(
                reactive_demand(layer.case, ctx.pd), ctx.pd, out=0 * ctx.pd, where=follows
            )
        # A loss that is not finite must show, as it would through any other layer.
        is_broken = ~np.isfinite(sum(values.sum(axis=1) for values in weights.values()))
        for values in found.values():
            values[is_broken] = np.nan
        gradients = (
            torch.from_numpy(found[name]).to(*like) if name in wanted else None
            for name, like in zip(ctx.names, ctx.likes, strict=True)
        )
        return None, None, *gradients
