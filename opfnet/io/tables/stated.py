"""What a user says about the spelling of a table."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from opfnet.io.tables.words import Unit, as_unit
from opfnet.support.errors import InputError

SEPARATORS = ";\t|,"


@dataclass(frozen=True)
class Stated:
    """None leaves it to the file."""

    decimal: str | None = None
    sep: str | None = None
    unit: str | None = None
    encoding: str | None = None
    has_options: bool = True  #: False where the caller offers none, so that no refusal advises one

    def __post_init__(self) -> None:
        if self.sep in ("\\t", "tab"):  # a tab is hard to type in a shell
            object.__setattr__(self, "sep", "\t")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal: expected '.' or ',', got {self.decimal!r}")
        if self.sep not in (None, " ", *SEPARATORS):
            raise InputError(f"sep: expected ',', ';', '|', 'tab' or ' ', got {self.sep!r}")
        if self.unit is not None and (self.power is None or self.power.kind == "s"):
            raise InputError(f"unit: expected W, kW, MW, GW, kVAr, MVAr, kWh, MWh, p.u. or %, got {self.unit!r}")
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
            except (LookupError, TypeError, ValueError) as error:
                raise InputError(f"encoding: expected a name such as cp1252, got {self.encoding!r}") from error

    @cached_property
    def power(self) -> Unit | None:
        return as_unit(self.unit) if isinstance(self.unit, str) else None

    def advice(self, option: str, example: str) -> str:
        """The end of a refusal that stating `option` would avoid."""
        return f", or state it, as in {option}={example!r} (--{option})" if self.has_options else ""


UNSTATED = Stated(has_options=False)
