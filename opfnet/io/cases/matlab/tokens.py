"""A cursor over the tokens of a MATLAB file, and refusals that quote the line that it stands on."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from opfnet.support.errors import InputError

_TOKEN = re.compile(
    r"""(?P<gap>(?:[^\S\n]++|\.\.\.[^\n]*+\n?|[%\#][^\n]*+)*+)
    (?:(?P<number>(?:\d++(?:\.(?![*/^']|\.\.)\d*+)?|\.\d++)(?:[eEdD][-+]?\d++)?(?![\w]|\.\d))
      |(?P<name>[A-Za-z]\w*+)
      |(?P<symbol>\.[*/^']|[-+*/<>=~!]=|&&|\|\||\d[\w.]*+|.|\n)
      |(?P<eof>\Z))""",
    re.VERBOSE | re.ASCII,
)
_BLOCK_MARK = re.compile(r"^[ \t]*%([{}])[ \t]*$", re.MULTILINE)


class Tokens:
    """`token` is empty at the end of the file. `spaced` tells whether a gap stands before it."""

    def __init__(self, text: str) -> None:
        self.source = _without_block_comments(text)
        self.seek(0)

    def seek(self, position: int) -> None:
        token = _TOKEN.match(self.source, position)
        assert token is not None and token.lastgroup is not None
        self.kind: str = token.lastgroup
        self.token: str = token[self.kind]
        self.start, self.stop = token.span(self.kind)
        self.spaced = self.start > position

    def take(self, *tokens: str) -> str:
        """Step over the current token and return it, if it is one of `tokens` or none are given."""
        token = self.token
        if tokens and token not in tokens:
            return ""
        self.seek(self.stop)
        return token

    def raw(self, pattern: re.Pattern[str]) -> str:
        """Step over what `pattern` matches from the current token on, and return it."""
        found = pattern.match(self.source, self.start)
        if found is None:
            return ""
        self.seek(found.end())
        return found[0]

    def expect(self, token: str) -> None:
        if not self.take(token):
            raise self.unexpected(repr(token))

    def name(self) -> str:
        if self.kind != "name":
            raise self.unexpected("a name")
        return self.take()

    def unexpected(self, expected: str) -> InputError:
        got = {"": "the end of the file; is it cut short?", "\n": "the end of the line"}.get(self.token)
        return self.error(self.start, f"expected {expected}, got {got or repr(self.token[:30])}")

    def error(self, position: int, message: str) -> InputError:
        line = self.source.count("\n", 0, position) + 1
        start = self.source.rfind("\n", 0, position) + 1
        quoted = " ".join(self.source[start : start + 200].partition("\n")[0].split())
        return InputError(f"line {line}: {message}" + (f", in {quoted[:70]!r}" if quoted else ""))

    @contextmanager
    def blaming(self, position: int) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (ValueError, IndexError, OverflowError) as error:
            raise self.error(position, str(error)) from error
        except RecursionError:
            raise self.error(position, "the statement is nested too deeply") from None


def _without_block_comments(text: str) -> str:
    if "%{" not in text:
        return text
    kept, depth, start = [], 0, 0
    for mark in _BLOCK_MARK.finditer(text):
        part = text[start : mark.end()]
        kept.append("\n" * part.count("\n") if depth else part)
        depth, start = max(depth + (1 if mark[1] == "{" else -1), 0), mark.end()
    if depth:
        raise InputError(f"line {text.count(chr(10), 0, start) + 1}: expected %}} to close the block comment")
    return "".join(kept) + text[start:]
