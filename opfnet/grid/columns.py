"""What every table of a case is: read-only columns, and the one lookup of rows by id or name."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from opfnet.support.errors import InputError

Array = np.ndarray


class Label:
    """The type of a column that holds whole numbers or text, whichever its owner uses."""


class Column(NamedTuple):
    default: Any  #: fills each row when none is given; None if the column is required
    dtype: type
    ndim: int
    rows_in: str | None  #: the table whose rows it holds, with -1 for none
    is_identity: bool  #: it changes the optimum of one period, so a model or data set is tied to it


def column(default: Any = None, dtype: type = float, ndim: int = 1, rows_in: str | None = None) -> Any:
    return field(default=None, metadata={"column": Column(default, dtype, ndim, rows_in, True)})


def detail(default: Any, dtype: type = float, ndim: int = 1, rows_in: str | None = None) -> Any:
    """A column that is no part of a case's identity."""
    return field(default=None, metadata={"column": Column(default, dtype, ndim, rows_in, False)})


@dataclass(frozen=True, eq=False, kw_only=True)
class Table:
    """Read-only columns of equal length. A scalar is repeated down its column."""

    noun: ClassVar[str]
    id: Array = column(dtype=Label)  #: how the owner's file numbers or names each row
    name: Array = detail("", str)

    def __post_init__(self) -> None:
        for name, spec in self.specs().items():
            given = getattr(self, name)
            given = spec.default if given is None else given
            if given is None:
                raise InputError(f"{self.noun} table: the column {name} is required")
            try:
                values = _typed(given, spec.dtype)
                shape = (values.size if name == "id" else len(self), *values.shape[values.ndim - spec.ndim + 1 :])
                if values.shape != shape or values.flags.writeable or not values.flags.owndata:
                    values = np.array(np.broadcast_to(values, shape), order="C")
            except (TypeError, ValueError) as error:
                raise InputError(f"{self.noun} column {name}: expected {np.size(self.id)} rows ({error})") from error
            self._freeze(name, values)

    def _freeze(self, name: str, values: Array) -> None:
        values.flags.writeable = False
        object.__setattr__(self, name, values)

    @classmethod
    @cache
    def specs(cls) -> dict[str, Column]:
        return {each.name: each.metadata["column"] for each in fields(cls)}

    @classmethod
    def empty(cls) -> Self:
        required = {name: spec for name, spec in cls.specs().items() if spec.default is None}
        return cls(**{name: np.zeros((0,) * spec.ndim) for name, spec in required.items()})

    def __len__(self) -> int:
        return len(self.id)

    def columns(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in self.specs()}

    def replace(self, **columns: Any) -> Self:
        """A copy with some columns changed. Buses and branches are given by row here, and by id in `Case.edit`."""
        for name in columns.keys() - self.specs().keys():
            raise InputError(f"expected a {self.noun} column, one of {', '.join(self.specs())}; got {name}")
        table = replace(self, **columns)
        if "_lookups" in vars(self) and table.id is self.id and table.name is self.name:
            vars(table).update(_lookups=self._lookups)
        return table

    def find(self, key: Any) -> int | None:
        """The row whose id or else whose name is `key`, in any letter case. A name that rows share is refused."""
        text = spelling(key)
        for known, spelled in zip(self._lookups, (text, text, text.casefold(), text.casefold()), strict=True):
            if rows := known.get(spelled):
                if len(rows) > 1:
                    ids = ", ".join(map(str, self.id[rows[:4]]))
                    raise InputError(f"expected one {self.noun} called {text!r}, got {len(rows)}: use the ids {ids}")
                return rows[0]
        return None

    def rows_of(self, keys: Any) -> Array:
        """The row of one id or name, without an axis, or those of several."""

        def row(key: Any) -> int:
            if (found := self.find(key)) is None:
                examples = ", ".join(map(str, self.id[:3])) or "none, as the case has none"
                kind = "id or name" if (self.name != "").any() else "id"
                raise InputError(
                    f"expected the {kind} of a {self.noun}, such as {examples}, got the unknown {spelling(key)!r}"
                )
            return found

        return np.array(row(keys) if isinstance(keys, str) or not np.iterable(keys) else list(map(row, keys)), int)

    def called(self, rows: Any) -> list[str]:
        """How a sentence names each of `rows`: as in "101 (Abel)", or by its id alone."""
        pairs = zip(self.id[rows].tolist(), self.name[rows].tolist(), strict=True)
        return [f"{id_} ({name})" if name and name != str(id_) else str(id_) for id_, name in pairs]

    @cached_property
    def _lookups(self) -> list[dict[str, list[int]]]:
        """Rows by id and by name, as spelled and then in one letter case."""
        lookups: list[dict[str, list[int]]] = [defaultdict(list) for _ in range(4)]
        for k, values in enumerate((self.id, self.name)):
            for row, key in enumerate(values.tolist()):
                # Among ids that are numbers, a name that is one would be taken for the id of another row.
                if (text := spelling(key)) and not (k and text.isdecimal() and self.id.dtype.kind == "i"):
                    lookups[k][text].append(row)
                    lookups[k + 2][text.casefold()].append(row)
        return lookups


def spelling(key: Any) -> str:
    """Spreadsheets and float columns turn the id 7 into 7.0, and fixed-width files pad names."""
    text = " ".join(str(key).split())
    return text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdecimal() else text


def _typed(given: Any, dtype: type) -> Array:
    if dtype is not Label:
        return np.asarray(given, dtype=dtype)
    values = np.asarray(given)
    values = np.array(values.tolist()) if values.dtype == object else values
    is_whole = values.dtype.kind in "iu" or (values.dtype.kind == "f" and (values % 1 == 0).all())
    return values.astype(np.int64 if is_whole else str, copy=False)
