"""The one error that bad input raises, and the checks of plain arguments and of optional extras."""

import math
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType


class InputError(ValueError):
    """Bad input. The message names the item, what was expected and what arrived."""


def require_count(name: str, value: object, least: int = 1, most: float = math.inf) -> int:
    """Return `value` as an int, or refuse it if it is no whole number in the range."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise InputError(f"{name}: expected a whole number {span}, got {value!r}")
    return int(value)


def require_number(name: str, value: object, least: float = 0.0, most: float = math.inf) -> float:
    """Return `value` as a float, or refuse it if it is no finite number in the range."""
    if not isinstance(value, Real) or not math.isfinite(value) or not least <= float(value) <= most:
        span = f"of at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise InputError(f"{name}: expected a number {span}, got {value!r}")
    return float(value)


def require_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return the choice that `value` spells, in any letter case, or refuse it."""
    if isinstance(value, str) and value in choices:
        return value
    for choice in choices:
        if isinstance(value, str) and value.strip().lower() == choice.lower():
            return choice
    raise InputError(f"{name}: expected one of {', '.join(choices)}, got {value!r}")


def require_options(
    taker: str, given: Mapping[str, object], known: Collection[str], named: Collection[str] = ()
) -> None:
    """Refuse a keyword of `**options` that is not `known`. `named` are the other arguments that it may misspell."""
    for name, value in given.items():
        if name not in known:
            close = get_close_matches(name.lower(), [*known, *named], 1)
            hint = f"; did you mean {close[0]}?" if close else ""
            raise InputError(f"{taker} takes {', '.join(known) or 'no options'}, got {name}={value!r:.60}{hint}")


def extra(package: str, purpose: str, name: str | None = None) -> ModuleType:
    """Import a package of an optional extra, whose `name` is by default the package's."""
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        raise InputError(f"{purpose} needs the package {package}: pip install 'opfnet[{name or package}]'") from error
