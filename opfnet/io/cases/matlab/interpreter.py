"""An interpreter for the part of MATLAB that case files are written in: here, its statements and functions.

A file can reach only the functions in `matlab_functions`, its own, and those that the caller passes.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

from opfnet.io.cases.matlab import values
from opfnet.io.cases.matlab.expressions import Access, Budget, Expression, Expressions, Workspace, constant
from opfnet.io.cases.matlab.functions import FUNCTIONS, WITH_SEVERAL_OUTPUTS, WITHOUT_EFFECT

MAX_STATEMENTS = 100_000
MAX_WHILE_ROUNDS = 100_000

Block = list[tuple[int, Expression]]  #: statements, each with its position in the file

_SEPARATORS = (";", ",", "\n")
_ENDS = ("end", "endif", "endfor", "endwhile", "endswitch", "end_try_catch")
_CLOSERS = ("", *_ENDS, "endfunction", "function", "else", "elseif", "case", "otherwise", "catch")
_UPDATES = ("+=", "-=", "*=", "/=")
_FUNCTION_NAME = re.compile(r"[^\s(;,%]*+")  # MATLAB goes by the file's name, so this one may be anything
_WORDS = re.compile(r"(?:[A-Za-z]|-[A-Za-z]|')(?:[^\n;,%']|'[^'\n]*+')*+")


class Program(NamedTuple):
    """A function or a script that has run."""

    name: str  #: empty for a script
    outputs: list[str]
    variables: dict[str, Any]

    def results(self, wanted: int) -> tuple[Any, ...]:
        for output in self.outputs[:wanted]:
            if output not in self.variables:
                raise ValueError(f"{self.name} does not set its output {output}")
        return tuple(self.variables[output] for output in self.outputs[:wanted])


@dataclass
class Call:
    """How a file comes to run. A script works in `workspace`; a function takes `arguments`."""

    #: Runs the file that has some name, or gives None if there is none.
    run_file: Callable[[str, Call], Program | None] = lambda name, call: None
    budget: Budget = field(default_factory=Budget)
    workspace: Workspace = field(default_factory=Workspace)
    arguments: Sequence[Any] = ()


class _Function(NamedTuple):
    name: str
    outputs: list[str]
    parameters: list[str]
    body: Block


class _Return(Exception):
    pass


class _Break(Exception):
    pass


class _Continue(Exception):
    pass


_JUMPS = {"return": _Return, "break": _Break, "continue": _Continue}


def run(
    text: str, functions: Mapping[str, Callable[..., Any]], scripts: Mapping[str, Any], call: Call | None = None
) -> Program:
    """Run a file. `functions` return a tuple for several outputs; each of `scripts` is a dict of variables to set."""
    with np.errstate(all="ignore"):
        return _Interpreter(text, functions, scripts, call or Call()).program()


class _Interpreter(Expressions):
    def __init__(self, text: str, functions: Mapping[str, Any], scripts: Mapping[str, Any], call: Call) -> None:
        super().__init__(text, call.budget, call.workspace)
        own = {"clear": self.clear, "clearvars": self.clear, "exist": self.exists}
        self.functions, self.scripts, self.caller = {**FUNCTIONS, **own, **functions}, scripts, call
        self.defined: dict[str, _Function] = {}
        self.statements = self.loops = 0

    # Parsing

    def program(self) -> Program:
        script = self.block()
        while self.take("function"):
            function = self.function()
            self.defined[function.name] = function
            self.take("end", "endfunction")
            self.skip_separators()
        if self.kind != "eof":
            raise self.unexpected("the end of the file")
        if self.defined and not script:
            return self.invoke(next(iter(self.defined.values())), self.caller.arguments)
        with suppress(_Return):
            self.execute(script)
        return Program("", [], self.workspace.variables)

    def skip_separators(self) -> None:
        while self.take(*_SEPARATORS):
            pass

    def function(self) -> _Function:
        start = self.start
        outputs = self.names("[", "]") if self.token == "[" else [self.name()]
        if not self.take("="):
            outputs = []
            self.seek(start)
        name = self.raw(_FUNCTION_NAME) or "the function"
        return _Function(name, outputs, self.names("(", ")") if self.token == "(" else [], self.block())

    def block(self) -> Block:
        body = []
        while self.token not in _CLOSERS:
            if not self.take(*_SEPARATORS):
                self.statements += 1
                if self.statements > MAX_STATEMENTS:
                    raise self.error(self.start, f"expected at most {MAX_STATEMENTS:,} statements")
                with self.blaming(self.start):
                    body.append((self.start, self.statement()))
                if self.token not in ("", *_SEPARATORS, *_ENDS):
                    raise self.unexpected("the end of the statement")
        return body

    def statement(self) -> Expression:
        if keyword := self.take("if", "for", "while", "switch", "try"):
            compound = getattr(self, f"{keyword}_statement")()
            if not self.take(*_ENDS):
                raise self.unexpected("'end'")
            return compound
        if self.token in _JUMPS:
            if self.token != "return" and not self.loops:
                raise ValueError(f"expected {self.token} inside a loop")
            return self.jump(_JUMPS[self.take()])
        if self.token == "[":
            return self.multiple_assignment()
        name = self.name()
        if self.spaced and (words := self.raw(_WORDS)):  # as in: format long
            return self.bare(name, [("(", [constant(word) for word in shlex.split(words)])])
        accesses = self.accesses()
        operator = self.take("=", *_UPDATES)
        if not operator:
            return self.bare(name, accesses)
        right = self.expression()
        if operator in _UPDATES:
            right = self.applied(values.binary, constant(operator[0]), lambda: self.look_up(name, accesses)[0], right)
        return lambda: self.assign(name, accesses, right())

    def jump(self, kind: type[Exception]) -> Expression:
        def leave() -> None:
            raise kind

        return leave

    def bare(self, name: str, accesses: list[Access]) -> Expression:
        """A statement that assigns nothing."""

        def evaluate() -> None:
            if name in self.scripts:
                self.workspace.variables.update(self.scripts[name])
            elif name not in WITHOUT_EFFECT or name in self.defined:
                self.look_up(name, accesses, outputs=0)

        return evaluate

    def multiple_assignment(self) -> Expression:
        self.expect("[")
        targets = []
        with self.inside(brackets=True):
            while not self.take("]"):
                targets.append((self.take("~") or self.name(), self.accesses()))
                self.take(",")
        self.expect("=")
        name, accesses = self.name(), self.accesses()

        def assign() -> None:
            results = self.look_up(name, accesses, len(targets))
            if len(results) < len(targets):
                raise ValueError(f"{name} does not give {len(targets)} outputs")
            for target, result in zip(targets, map(self.workspace.shared, results), strict=False):
                self.assign(*target, result)

        return assign

    def if_statement(self) -> Expression:
        condition, body = self.expression(), self.block()
        other = [(self.start, self.if_statement())] if self.take("elseif") else self.optional_block("else")
        return lambda: self.execute(body if values.is_true(condition()) else other)

    def optional_block(self, keyword: str) -> Block:
        return self.block() if self.take(keyword) else []

    def switch_statement(self) -> Expression:
        subject, cases = self.expression(), []
        self.skip_separators()
        while self.take("case"):
            cases.append((self.expression(), self.block()))
        other = self.optional_block("otherwise")

        def matches(value: Any, label: Any) -> bool:
            return any(np.array_equal(value, each) for each in (label.flat if values.is_cell(label) else [label]))

        return lambda: self.execute(next((body for label, body in cases if matches(subject(), label())), other))

    def try_statement(self) -> Expression:
        """Nothing is caught: what fails here might work in MATLAB, which would then skip the `catch`."""
        body, _ = self.block(), self.optional_block("catch")
        return lambda: self.execute(body)

    def for_statement(self) -> Expression:
        bracketed, name = self.take("("), self.name()
        self.expect("=")
        columns = self.expression()
        if bracketed:
            self.expect(")")

        def rounds() -> Iterator[None]:
            array = values.array_of(self.workspace.shared(columns()))
            self.budget.spend(array.shape[1])
            for column in array.T if len(array) else ():
                self.workspace.variables[name] = column[:, None]
                yield

        return self.loop(rounds)

    def while_statement(self) -> Expression:
        condition = self.expression()

        def rounds() -> Iterator[None]:
            for _ in range(MAX_WHILE_ROUNDS + 1):
                if not values.is_true(self.counted(condition())):
                    return
                yield
            raise ValueError(f"expected the loop to end within {MAX_WHILE_ROUNDS:,} rounds")

        return self.loop(rounds)

    def loop(self, rounds: Callable[[], Iterable[None]]) -> Expression:
        self.loops += 1
        body = self.block()
        self.loops -= 1

        def repeat() -> None:
            with suppress(_Break):
                for _ in rounds():
                    with suppress(_Continue):
                        self.execute(body)

        return repeat

    # Running

    def execute(self, body: Block) -> None:
        for position, statement in body:
            with self.blaming(position):
                self.budget.spend(1)
                statement()

    def assign(self, name: str, accesses: list[Access], value: Any) -> None:
        def changed(old: Any, place: tuple[str, ...], rest: list[Access]) -> Any:
            if not rest:
                return self.workspace.shared(value)
            kind, arguments = rest[0]
            if kind == ".":
                key = values.text(arguments[0]())
                fields = {} if old is None or getattr(old, "size", 1) == 0 else old
                if not isinstance(fields, dict):
                    raise ValueError(f"expected a struct before .{key}")
                return {**fields, key: changed(fields.get(key), (*place, key), rest[1:])}
            if len(rest) > 1:
                raise ValueError(f"expected the subscripts of {'.'.join(place)} to come last")
            old = np.zeros((0, 0), getattr(value, "dtype", float)) if old is None else old
            subscripts = self.subscripts(old, arguments)
            new = values.cell([self.workspace.shared(value)]) if kind == "{" else value
            new = self.workspace.shared(new) if kind == "(" and values.is_cell(new) else new
            array = values.put(old, subscripts, new, in_place=self.workspace.unshared.get(place) is old)
            self.workspace.unshared[place] = array
            return array if array is old else self.counted(array)

        self.workspace.variables[name] = changed(self.workspace.variables.get(name), (name,), accesses)

    def call(self, name: str, arguments: list[Any], outputs: int = 1) -> tuple[Any, ...]:
        if name in self.defined:
            results = self.invoke(self.defined[name], arguments).results(outputs)
        elif name in self.functions:
            function = WITH_SEVERAL_OUTPUTS.get(name) if outputs > 1 else None
            try:
                result = (function or self.functions[name])(*arguments)
            except TypeError as error:
                raise ValueError(f"{name} is not supported with these {len(arguments)} arguments") from error
            results = tuple(map(self.counted, result if isinstance(result, tuple) else (result,)))
        elif program := self.caller.run_file(name, Call(self.caller.run_file, self.budget, self.workspace, arguments)):
            results = program.results(outputs)
        elif outputs:
            raise ValueError(f"{name} is neither a variable, a supported function nor a case file that can be found")
        else:
            raise ValueError(f"the statement {name} is not supported")
        if len(results) < outputs:
            raise ValueError(f"{name} gives {len(results)} outputs, expected {outputs}")
        return results

    def invoke(self, function: _Function, arguments: Sequence[Any]) -> Program:
        if len(arguments) > len(function.parameters):
            raise ValueError(f"{function.name} takes {len(function.parameters)} arguments, got {len(arguments)}")
        given = dict(zip(function.parameters, arguments, strict=False))
        workspace = Workspace(given | {"nargin": values.matrix(float(len(arguments)))})
        with self.working_in(workspace), suppress(_Return):
            self.execute(function.body)
        return Program(function.name, function.outputs, workspace.variables)

    def clear(self, *words: Any) -> tuple[()]:
        patterns = [word for word in map(values.text, words) if word not in ("all", "variables", "-all")]
        split = patterns.index("-except") if "-except" in patterns else len(patterns)
        dropped, kept = patterns[:split] or ["*"], [*patterns[split + 1 :], "nargin"]
        if any(pattern.startswith("-") for pattern in dropped + kept):
            raise ValueError("expected clear with names, or with -except and names")
        for name in list(self.workspace.variables):
            if any(fnmatchcase(name, each) for each in dropped) and not any(fnmatchcase(name, each) for each in kept):
                del self.workspace.variables[name]
        return ()

    def exists(self, name: Any, kind: Any) -> Any:
        if values.text(kind) != "var":
            raise ValueError("expected exist(name, 'var')")
        return values.matrix(float(values.text(name) in self.workspace.variables))
