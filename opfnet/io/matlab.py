"""An interpreter for the small part of MATLAB that case files are written in.

Parsing turns each statement into a closure, so a branch that is not taken is checked but not run.
The only functions that a file can reach are those in `matlab_values.FUNCTIONS` and those that the caller passes.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from opfnet.io import matlab_values as values
from opfnet.io.matlab_tokens import Tokens

MAX_STATEMENTS = 100_000
MAX_COMPUTED = 500_000_000  #: numbers, over a whole file

Expression = Callable[[], Any]

_TEXT = re.compile(r"""'(?:[^'\n]|'')*+'|"(?:[^"\n]|"")*+\"""")
_PLAIN_ROWS = re.compile(r"(?:[-+\d.eE \t,]*+(?:;[ \t]*+(?:%[^\n]*+)?\n?|(?:%[^\n]*+)?\n)){1,2000}+", re.ASCII)
_LEVELS = (
    ("||",),
    ("&&",),
    ("|",),
    ("&",),
    ("<", "<=", ">", ">=", "==", "~="),
    (":",),
    ("+", "-"),
    ("*", "/", ".*", "./"),
)
_BINDING = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators}
_SEPARATORS = (";", ",", "\n")
_CLOSERS = ("", "end", "endif", "endfunction", "else", "elseif")


class Program(NamedTuple):
    name: str  #: of the function; empty for a script
    outputs: list[str]
    variables: dict[str, Any]


class _Return(Exception):
    """The file's `return` statement."""


def run(text: str, functions: Mapping[str, Callable[..., Any]], scripts: Mapping[str, dict[str, Any]]) -> Program:
    """Run a file. `functions` return a tuple for several outputs; each of `scripts` defines some variables."""
    with np.errstate(all="ignore"):
        return _Interpreter(text, values.FUNCTIONS | dict(functions), scripts).program()


class _Interpreter(Tokens):
    def __init__(self, text: str, functions: dict[str, Callable[..., Any]], scripts: Mapping[str, Any]) -> None:
        super().__init__(text)
        self.functions, self.scripts = functions, scripts
        self.variables: dict[str, Any] = {}
        self.lengths: list[int] = []  # what `end` stands for in each subscript that is being evaluated
        self.in_brackets = False  # where a space separates elements
        self.statements = self.computed = 0

    @contextmanager
    def inside(self, brackets: bool) -> Iterator[None]:
        outer, self.in_brackets = self.in_brackets, brackets
        yield
        self.in_brackets = outer

    # Statements

    def program(self) -> Program:
        while self.take(*_SEPARATORS):
            pass
        name, outputs = "", []
        if self.take("function"):
            outputs = self.names() if self.token == "[" else [self.name()]
            self.expect("=")
            name = self.name()
            if self.take("("):
                self.expect(")")
        body = self.block()
        if name and self.take("end", "endfunction"):
            while self.take(*_SEPARATORS):
                pass
        if self.kind != "eof":
            raise self.unexpected("the end of the file")
        with suppress(_Return):
            self.execute(body)
        return Program(name, outputs, self.variables)

    def block(self) -> list[tuple[int, Expression]]:
        body = []
        while self.token not in _CLOSERS:
            if not self.take(*_SEPARATORS):
                self.statements += 1
                if self.statements > MAX_STATEMENTS:
                    raise self.error(self.start, f"expected at most {MAX_STATEMENTS:,} statements")
                with self.blaming(self.start):
                    body.append((self.start, self.statement()))
                if self.token not in ("", *_SEPARATORS):
                    raise self.unexpected("the end of the statement")
        return body

    def execute(self, body: list[tuple[int, Expression]]) -> None:
        for position, statement in body:
            with self.blaming(position):
                statement()

    def statement(self) -> Expression:
        if self.take("if"):
            choice = self.choice()
            if not self.take("end", "endif"):
                raise self.unexpected("'end'")
            return choice
        if self.take("return"):
            return _leave
        if self.token in self.scripts:
            defined = self.scripts[self.take()]
            return lambda: self.variables.update(defined)
        if self.token == "[":
            return self.multiple_assignment()
        path = self.path()
        subscripts = self.arguments() if self.token == "(" else None
        if not self.take("="):
            raise ValueError(f"the statement {'.'.join(path)} is not supported; expected an assignment or an if")
        return self.assignment(path, subscripts, self.expression())

    def choice(self) -> Expression:
        condition, body = self.expression(), self.block()
        other = [(self.start, self.choice())] if self.take("elseif") else self.block() if self.take("else") else []

        def choose() -> None:
            truth = values.matrix(condition())
            self.execute(body if truth.size and truth.all() else other)

        return choose

    def assignment(self, path: list[str], subscripts: list[Expression] | None, right: Expression) -> Expression:
        def assigned(old: Any, rest: list[str]) -> Any:
            if rest:
                if not isinstance(old, dict | None):
                    raise ValueError(f"expected a struct before .{rest[0]}")
                return {**(old or {}), rest[0]: assigned((old or {}).get(rest[0]), rest[1:])}
            if subscripts is None:
                return right()
            old = np.zeros((0, 0)) if old is None else old
            return self.counted(values.put(old, self.subscripts(old, subscripts), right()))

        return lambda: self.variables.update({path[0]: assigned(self.variables.get(path[0]), path[1:])})

    def multiple_assignment(self) -> Expression:
        names = self.names()
        self.expect("=")
        function = self.name()
        arguments = self.arguments() if self.token == "(" else []

        def assign() -> None:
            outputs = self.call(function, arguments)
            if not isinstance(outputs, tuple) or len(outputs) < len(names):
                raise ValueError(f"{function} does not give {len(names)} outputs")
            self.variables.update(zip(names, outputs, strict=False))

        return assign

    def names(self) -> list[str]:
        self.expect("[")
        names = []
        while not self.take("]"):
            names.append(self.take("~") or self.name())
            self.take(",")
        return names

    def path(self) -> list[str]:
        path = [self.name()]
        while self.take("."):
            path.append(self.name())
        return path

    # Expressions

    def expression(self, level: int = 0) -> Expression:
        left = self.signed(self.power)
        while (binding := _BINDING.get(self.token, -1)) >= level and not self.starts_element():
            operator = self.take()
            operands = [left, self.expression(binding + 1)]
            if operator == ":":
                left = self.applied(values.span, *operands, *([self.expression(binding + 1)] if self.take(":") else []))
            else:
                left = self.applied(values.binary, _constant(operator), *operands)
        return left

    def starts_element(self) -> bool:
        """[1 -2] has two elements, and [1 - 2] and [1-2] have one."""
        unary = self.token in ("+", "-") and not self.source[self.stop : self.stop + 1].isspace()
        return self.in_brackets and self.spaced and (unary or self.token in ("(", "'"))

    def signed(self, operand: Callable[[], Expression]) -> Expression:
        sign = self.take("+", "-", "~")
        if not sign:
            return operand()
        operator, left = {"+": ("*", 1), "-": ("*", -1), "~": ("==", 0)}[sign]
        return self.applied(values.binary, _constant(operator), _constant(left), self.signed(operand))

    def power(self) -> Expression:
        base = self.operand()
        while not self.starts_element() and (operator := self.take("^", ".^", "'", ".'")):
            if operator.endswith("'"):
                base = self.applied(lambda value: values.matrix(value).T, base)
            else:
                base = self.applied(values.binary, _constant(operator), base, self.signed(self.operand))
        return base

    def operand(self) -> Expression:
        if self.kind == "number":
            return _constant(values.matrix(float(self.take().lower().replace("d", "e"))))
        if quoted := _TEXT.match(self.source, self.start):
            self.seek(quoted.end())
            return _constant(quoted[0][1:-1])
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
        if self.kind != "name":
            raise self.unexpected("a number, a name or a bracket")
        position, path = self.start, self.path()
        arguments = self.arguments() if self.token == "(" and not self.starts_element() else []
        return lambda: self.look_up(position, path, arguments)

    def arguments(self) -> list[Expression]:
        self.expect("(")
        arguments: list[Expression] = []
        with self.inside(brackets=False):
            while not self.take(")"):
                if arguments:
                    self.expect(",")
                arguments.append(_constant(values.EVERY) if self.take(":") else self.expression())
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
        elements = []
        while not self.take("}"):
            elements += self.row("}")
        return lambda: [element() for element in elements]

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
                    parts.append((position, [_constant(numbers)]))
                    self.seek(tried)
                    continue
            parts.append((position, self.row("]")))

        def stack() -> Any:
            rows: list[Any] = []
            for position, elements in parts:
                with self.blaming(position):
                    rows.append(self.counted(values.join([element() for element in elements], 1)))
                    if len(rows) > 1 and isinstance(rows[0], np.ndarray):
                        values.join(
                            [rows[0][:1], values.matrix(rows[-1])[:1]], 0
                        )  # names the line of a row that is too short
            return self.counted(values.join(rows, 0))

        return stack

    # Evaluation

    def applied(self, function: Callable[..., Any], *operands: Expression) -> Expression:
        return lambda: self.counted(function(*(operand() for operand in operands)))

    def counted(self, value: Any) -> Any:
        self.computed += len(value) if isinstance(value, list) else getattr(value, "size", 0)
        if self.computed > MAX_COMPUTED:
            raise ValueError(f"expected the file to compute at most {MAX_COMPUTED:,} numbers")
        return value

    def look_up(self, position: int, path: list[str], arguments: list[Expression]) -> Any:
        with self.blaming(position):
            if path[0] not in self.variables:
                result = self.call(".".join(path), arguments)
                return result[0] if isinstance(result, tuple) else result
            value: Any = self.variables
            for name in path:
                if not isinstance(value, dict) or name not in value:
                    raise ValueError(f"{'.'.join(path)} has not been set")
                value = value[name]
            return self.counted(values.pick(value, self.subscripts(value, arguments))) if arguments else value

    def call(self, name: str, arguments: list[Expression]) -> Any:
        if name not in self.functions:
            raise ValueError(f"{name} is neither a variable nor a supported function")
        try:
            return self.counted(self.functions[name](*(argument() for argument in arguments)))
        except TypeError as error:
            raise ValueError(f"{name} is not supported with these {len(arguments)} arguments") from error

    def subscripts(self, value: Any, arguments: list[Expression]) -> list[Any]:
        array, subscripts = values.matrix(value), []
        for axis, argument in enumerate(arguments):
            self.lengths.append(array.size if len(arguments) == 1 else array.shape[min(axis, 1)])
            subscripts.append(argument())
            self.lengths.pop()
        return subscripts

    def last(self) -> Any:
        if not self.lengths:
            raise ValueError("end stands for a number only inside a subscript")
        return values.matrix(float(self.lengths[-1]))


def _constant(value: Any) -> Expression:
    return lambda: value


def _leave() -> None:
    raise _Return


def _numbers(rows: str) -> np.ndarray | None:
    """The table in `rows`, or None if it is ragged or holds arithmetic."""
    rows = re.sub(r"%.*", "", rows).replace(";", "\n")
    if "," in rows and re.search(r"(^|[,\n])[ \t]*,", rows):
        return None
    try:
        return np.loadtxt(rows.replace(",", " ").split("\n"), ndmin=2, comments=None)
    except ValueError:
        return None
