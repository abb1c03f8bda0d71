"""The progress of a training: a bar in a terminal, and in Jupyter a widget with the loss."""

from __future__ import annotations

import html
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from opfnet.support.parallel import progress_bar

History = Mapping[str, list[float]]
COLOURS = {"training": "#0072b2", "validation": "#d55e00"}
WIDTH, HEIGHT = 420, 120
PAUSE = 0.25  #: seconds between redraws


@contextmanager
def watching(label: str, epochs: int, show: bool | None, history: History) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each epoch that is added to `history`."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if show is False or not hasattr(shell, "kernel"):
        with progress_bar(label, epochs, show, " epochs") as advance:
            advance(len(history["training"]))
            yield lambda: advance(1)
        return
    from IPython.display import HTML, display

    # Plain HTML needs no extension, and stays in a saved notebook.
    handle, drawn = display(HTML(widget(label, epochs, history)), display_id=True), time.monotonic()

    def redraw() -> None:
        nonlocal drawn
        if time.monotonic() - drawn > PAUSE:
            handle.update(HTML(widget(label, epochs, history)))
            drawn = time.monotonic()

    try:
        yield redraw
    finally:
        handle.update(HTML(widget(label, epochs, history)))


def widget(label: str, epochs: int, history: History) -> str:
    done, curves, latest = len(history["training"]), "", ""
    if done:
        losses = np.array([history[name] for name in COLOURS])
        heights = np.log(losses) if losses.min() > 0 else losses
        heights = 4 + (HEIGHT - 8) * (heights.max() - heights) / (np.ptp(heights) or 1)
        for (name, colour), line in zip(COLOURS.items(), heights, strict=True):
            points = " ".join(f"{WIDTH * (k + 1) / epochs:.1f},{height:.1f}" for k, height in enumerate(line))
            curves += f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="1.5"/>'
            latest += f', <span style="color:{colour}">{name} loss {history[name][-1]:.4g}</span>'
    return (
        f"<div>{html.escape(label)}: epoch {done} of {epochs}{latest}<br>"
        f'<progress value="{done}" max="{epochs}" style="width:{WIDTH}px"></progress><br>'
        f'<svg width="{WIDTH}" height="{HEIGHT}" role="img" aria-label="loss by epoch">{curves}</svg></div>'
    )
