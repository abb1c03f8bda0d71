"""What every study gives: tables, plots, a report, a folder of files, and its changes from another."""

from __future__ import annotations

from abc import abstractmethod
from typing import ClassVar, Self

from opfnet.report.changes import Changes, Compared, Side, changes_between
from opfnet.report.reported import Reported
from opfnet.support.errors import InputError


class Study(Reported):
    _COMPARED: ClassVar[Compared] = Compared({"totals": ("cost",)})

    @property
    @abstractmethod
    def solved(self) -> bool:
        """Whether the command exits with 0."""

    def compare(self, before: Self) -> Changes:
        """What changed since `before`, a study of the same kind: in the totals, and for each element by its id.

        before: the earlier study, of the same grid and objective and over as many hours.
        """
        if type(before) is not type(self):
            raise InputError(f"before: expected a {type(self).__name__} like this one, got {type(before).__name__}")
        return changes_between(before._side(), self._side())

    def _side(self) -> Side:
        tables = {name: table for name, table in self.tables().items() if name in self._COMPARED.columns}
        return Side(self.title, self._grid, self.totals(), tables, self._COMPARED)
