"""MATLAB's expressions. Parsing turns each into a closure, so a branch that is not taken is checked but not run."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opfnet.io.cases.matlab import values
from opfnet.io.cases.matlab.tokens import Tokens

MAX_OPERATIONS = 2_000_000  #: over a file and those that it builds on
MAX_COMPUTED = 500_000_000  #: numbers, likewise

Expression = Callable[[], Any]
Access = tuple[str, list[Expression]]  #: "." with the name of a field, or "(" or "{" with subscripts

_TEXT = re.compile(r"""'(?:[^'\n]|'')*+'|"(?:[^"\n]|"")*+\"""")
_PLAIN_NAMES = re.compile(r"(?:[ \t]*+'[^'\n]*+'[ \t]*+;?[ \t]*+\n)++")
_PLAIN_ROWS = re.compile(
    r"(?:[-+\d.eE \t,]*+(?:(?:Inf|NaN)[-+\d.eE \t,]*+)*+(?:;[ \t]*+(?:%[^\n]*+)?\n?|(?:%[^\n]*+)?\n)){1,2000}+",
    re.ASCII,
)
_LEVELS = (
    ("||",),
    ("&&",),
    ("|",),
    ("&",),
    ("<", "<=", ">", ">=", "==", "~=", "!="),
    (":",),
    ("+", "-"),
    ("*", "/", ".*", "./"),
)
_BINDING = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators}


@dataclass
class Budget:
    operations: int = 0
    computed: int = 0

    def spend(self, operations: int, computed: int = 0) -> None:
        self.operations += operations
        self.computed += computed
        if self.operations > MAX_OPERATIONS:
            raise ValueError(f"expected the file to finish within {MAX_OPERATIONS:,} operations")
        if self.computed > MAX_COMPUTED:
            raise ValueError(f"expected the file to compute at most {MAX_COMPUTED:,} numbers")


@dataclass
class Workspace:
    """The variables of one function or script."""

    variables: dict[str, Any] = field(default_factory=dict)
    #: Arrays that nothing else refers to, by place. They change in place, so that a loop over rows copies no table.
    unshared: dict[tuple[str, ...], Any] = field(default_factory=dict)

    def shared(self, value: Any) -> Any:
        """Note that `value` is about to be kept in a further place."""
        if isinstance(value, np.ndarray) and not values.is_cell(value):
            self.unshared = {key: own for key, own in self.unshared.items() if not np.may_share_memory(own, value)}
        elif not isinstance(value, str):
            self.unshared = {}
        return value


class Expressions(Tokens):
    def __init__(self, text: str, budget: Budget, workspace: Workspace) -> None:
        super().__init__(text)
        self.budget, self.workspace = budget, workspace
        self.lengths: list[int] = []  # what `end` stands for in each subscript that is being evaluated
        self.in_brackets = False  # where a space separates elements

    def call(self, name: str, arguments: list[Any], outputs: int = 1) -> tuple[Any, ...]:
        """At least `outputs` results of the function `name`."""
        raise NotImplementedError

    @contextmanager
    def inside(self, brackets: bool) -> Iterator[None]:
        outer, self.in_brackets = self.in_brackets, brackets
        yield
        self.in_brackets = outer

    @contextmanager
    def working_in(self, workspace: Workspace) -> Iterator[None]:
        outer, self.workspace = self.workspace, workspace
        yield
        self.workspace = outer

    # Parsing

    def expression(self, level: int = 0) -> Expression:
        left = self.signed(self.power)
        while (binding := _BINDING.get(self.token, -1)) >= level and not self.starts_element():
            operator = self.take()
            operands = [left, self.expression(binding + 1)]
            if operator == ":":
                left = self.applied(values.span, *operands, *([self.expression(binding + 1)] if self.take(":") else []))
            elif operator in ("&&", "||"):
                left = _short_circuit(all if operator == "&&" else any, operands)
            else:
                left = self.applied(values.binary, constant(operator), *operands)
        return left

    def starts_element(self) -> bool:
        """[1 -2] has two elements, and [1 - 2] and [1-2] have one."""
        unary = self.token in ("+", "-") and not self.source[self.stop : self.stop + 1].isspace()
        return self.in_brackets and self.spaced and (unary or self.token in ("(", "{", "'"))

    def signed(self, operand: Callable[[], Expression]) -> Expression:
        sign = self.take("+", "-", "~", "!")
        if not sign:
            return operand()
        operator, left = {"+": ("*", 1), "-": ("*", -1)}.get(sign, ("==", 0))
        return self.applied(values.binary, constant(operator), constant(left), self.signed(operand))

    def power(self) -> Expression:
        base = self.operand()
        while not self.starts_element() and (operator := self.take("^", ".^", "'", ".'")):
            if operator.endswith("'"):
                base = self.applied(lambda value: values.array_of(value).T, base)
            else:
                base = self.applied(values.binary, constant(operator), base, self.signed(self.operand))
        return base

    def operand(self) -> Expression:
        if self.kind == "number":
            return constant(values.matrix(float(self.take().lower().replace("d", "e"))))
        if quoted := self.raw(_TEXT):
            return constant(quoted[1:-1].replace(quoted[0] * 2, quoted[0]))
        if self.take("("):
            with self.inside(brackets=False):
                inner = self.expression()
            self.expect(")")
            return inner
        if self.token in ("[", "{"):
            with self.inside(brackets=True):
                return self.table() if self.take() == "[" else self.cells()
        if self.take("end"):
            return self.last
        if self.take("@"):
            return self.handle()
        if self.kind != "name":
            raise self.unexpected("a number, a name or a bracket")
        position, name, accesses = self.start, self.name(), self.accesses()

        def value() -> Any:
            with self.blaming(position):
                return self.look_up(name, accesses)[0]

        return value

    def handle(self) -> Expression:
        """@name or @(parameters) expression"""
        if self.token != "(":
            name = self.name()
            return constant(lambda *arguments: self.call(name, list(arguments))[0])
        parameters, body = self.names("(", ")"), self.expression()

        def define() -> Callable[..., Any]:
            known = dict(self.workspace.shared(self.workspace.variables))

            def function(*arguments: Any) -> Any:
                with self.working_in(Workspace(known | dict(zip(parameters, arguments, strict=False)))):
                    return self.counted(body())

            return function

        return define

    def names(self, opener: str, closer: str) -> list[str]:
        self.expect(opener)
        names = []
        while not self.take(closer):
            names.append(self.take("~") or self.name())
            self.take(",")
        return names

    def accesses(self) -> list[Access]:
        accesses: list[Access] = []
        while self.token in (".", "(", "{") and not self.starts_element():
            kind = self.take()
            if kind != ".":
                accesses.append((kind, self.arguments(")" if kind == "(" else "}")))
            else:
                accesses.append((kind, [self.operand() if self.token == "(" else constant(self.name())]))
        return accesses

    def arguments(self, closer: str) -> list[Expression]:
        arguments: list[Expression] = []
        with self.inside(brackets=False):
            while not self.take(closer):
                if arguments:
                    self.expect(",")
                arguments.append(constant(values.EVERY) if self.take(":") else self.expression())
        return arguments

    def row(self, closer: str) -> list[Expression]:
        elements = []
        while self.token not in (closer, ";", "\n"):
            elements.append(self.expression())
            if not self.take(",") and not self.spaced and self.token not in (closer, ";", "\n"):
                raise self.unexpected(f"a space, a comma or {closer}")
        self.take(";", "\n")
        return elements

    def cells(self) -> Expression:
        """Runs of plain names are read in one piece. Short rows are filled up, as other programs write them."""
        rows: list[list[Any]] = []
        while not self.take("}"):
            if plain := self.raw(_PLAIN_NAMES):
                rows += [[name] for name in plain.split("'")[1::2]]
            elif row := self.row("}"):
                rows.append(row)
        shape = values.allowed(len(rows), max(map(len, rows), default=0))
        items = [item for row in rows for item in row + [""] * (shape[1] - len(row))]
        return lambda: self.counted(values.cell((item() if callable(item) else item for item in items), shape))

    def table(self) -> Expression:
        """Runs of plain numbers go to numpy in one piece. Any other row is parsed element by element."""
        parts: list[tuple[int, list[Expression]]] = []
        tried = 0
        while not self.take("]"):
            if self.take(";", "\n"):
                continue
            position = self.start
            if position >= tried and (plain := _PLAIN_ROWS.match(self.source, position)):
                tried = plain.end()
                if (numbers := _numbers(plain[0])) is not None:
                    parts.append((position, [constant(numbers)]))
                    self.seek(tried)
                    continue
            parts.append((position, self.row("]")))

        def stack() -> Any:
            rows: list[Any] = []
            for position, elements in parts:
                with self.blaming(position):
                    rows.append(self.counted(values.join([element() for element in elements], 1)))
                    if len(rows) > 1 and isinstance(rows[0], np.ndarray) and isinstance(rows[-1], np.ndarray):
                        values.join([rows[0][:1], rows[-1][:1]], 0)  # names the line of a row that is too short
            return self.counted(values.join(rows, 0))

        return stack

    # Evaluation

    def applied(self, function: Callable[..., Any], *operands: Expression) -> Expression:
        return lambda: self.counted(function(*(operand() for operand in operands)))

    def counted(self, value: Any) -> Any:
        self.budget.spend(1, len(value) if isinstance(value, str) else getattr(value, "size", 0))
        return value

    def look_up(self, name: str, accesses: list[Access], outputs: int = 1) -> tuple[Any, ...]:
        if name in self.workspace.variables:
            results = (self.workspace.variables[name],)
        else:
            called = bool(accesses) and accesses[0][0] == "("
            results = self.call(name, [argument() for argument in accesses[0][1]] if called else [], outputs)
            accesses = accesses[called:]
        for kind, arguments in accesses:
            value = results[0]
            if kind == ".":
                key = values.text(arguments[0]())
                name += f".{key}"
                if not isinstance(value, dict) or key not in value:
                    raise ValueError(f"{name} has not been set")
                value = value[key]
            elif callable(value):
                value = value(*(argument() for argument in arguments))
            elif arguments:
                value = self.counted(values.pick(value, self.subscripts(value, arguments)))
            if kind == "{":
                if not values.is_cell(value) or value.size != 1:
                    raise ValueError(f"expected the braces after {name} to pick one element of a cell array")
                value = value.item()
            results = (value,)
        return results

    def subscripts(self, value: Any, arguments: list[Expression]) -> list[Any]:
        array, subscripts = values.array_of(value), []
        for axis, argument in enumerate(arguments):
            self.lengths.append(array.size if len(arguments) == 1 else array.shape[min(axis, 1)])
            subscripts.append(argument())
            self.lengths.pop()
        return subscripts

    def last(self) -> Any:
        if not self.lengths:
            raise ValueError("end stands for a number only inside a subscript")
        return values.matrix(float(self.lengths[-1]))


def constant(value: Any) -> Expression:
    return lambda: value


def _short_circuit(combine: Callable[[Iterator[bool]], bool], operands: list[Expression]) -> Expression:
    return lambda: values.matrix(combine(values.is_true(operand()) for operand in operands))


def _numbers(rows: str) -> np.ndarray | None:
    """The table in `rows`, or None if it is ragged or holds arithmetic."""
    rows = re.sub(r"%.*", "", rows).replace(";", "\n")
    if "," in rows and re.search(r"(^|[,\n])[ \t]*,", rows):
        return None
    try:
        return np.loadtxt(rows.replace(",", " ").split("\n"), ndmin=2, comments=None)
    except ValueError:
        return None
