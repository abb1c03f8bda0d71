"""SCIP calls back, and an agent wants to call. So SCIP runs in a thread, and only one of the two runs at a time."""

import threading
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from opfnet.discrete.branching.native import scip

DECLINED = scip.SCIP_RESULT.DIDNOTRUN


class Episode:
    """All work on a paused model is done by the agent's thread, so its exceptions never have to cross SCIP."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.plugins: list[Any] = []
        self.done = False
        self._answers: SimpleQueue[int] = SimpleQueue()
        self._pauses: SimpleQueue[bool | Exception] = SimpleQueue()
        self._thread = threading.Thread(target=self._solve, name="opfnet-scip", daemon=True)

    def advance(self, answer: int = DECLINED) -> None:
        """Give the waiting callback its result, and let SCIP run to the next pause or to its end."""
        try:
            if self._thread.ident is None:
                self.model.setParam("misc/catchctrlc", False)  # it is the agent's
                self._thread.start()
            else:
                self._answers.put(answer)
            paused = self._pauses.get()
            if isinstance(paused, Exception):
                raise paused
        except BaseException:
            self.close()
            raise
        if not paused:
            self.done = True
            self._thread.join()

    def pause(self) -> dict[str, int]:
        """For a callback: wait for the agent."""
        if self.done:
            return {"result": DECLINED}
        self._pauses.put(True)
        return {"result": self._answers.get()}

    def close(self) -> None:
        self.done = True
        while self._thread.is_alive():
            with suppress(Exception):  # some stages refuse it, and SCIP forgets one that comes before its start
                self.model.interruptSolve()
            self._answers.put(DECLINED)
            if threading.current_thread() is self._thread:  # the garbage collector may run in any thread
                return
            self._thread.join(0.05)

    def _solve(self) -> None:
        try:
            self.model.optimizeNogil()
        except Exception as error:
            self._pauses.put(error)
        else:
            self._pauses.put(False)


class LpBranchrule(scip.Branchrule):  # type: ignore[name-defined]
    """Goes before SCIP's rules, and leaves to them the nodes that have no solved LP."""

    def include(self, model: Any) -> None:
        model.includeBranchrule(self, f"opfnet{id(self)}", "opfnet", 10_000_000, -1, 1.0)

    def branchexeclp(self, allowaddcons: bool) -> dict[str, int]:
        return self.decide() if has_solved_lp(self.model) else {"result": DECLINED}

    def branchexecps(self, allowaddcons: bool) -> dict[str, int]:
        return {"result": DECLINED}

    branchexecext = branchexecps


def has_solved_lp(model: Any) -> bool:
    return model.getLPSolstat() == scip.SCIP_LPSOLSTAT.OPTIMAL
