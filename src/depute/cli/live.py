"""The lines at the bottom of a terminal that say what each agent is doing now."""

import asyncio
import re
import time

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from depute.core.labels import duration_label, usage_label
from depute.core.text import one_line
from depute.sdk.activity import Activity, Board, map_line

FRAME = 0.1  # seconds
SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
BAR = 24


class LiveView:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._console = Console(stderr=True, highlight=False)
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        self._shown = True
        self._tick()

    def print(self, text: str, style: str) -> None:
        self._console.print(Text(text, style), soft_wrap=True)

    def hide(self) -> None:
        self._shown = False
        self._live.stop()

    def show(self) -> None:
        self._shown = True

    def close(self) -> None:
        self._timer.cancel()
        self.hide()

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(FRAME, self._tick)
        if self._shown and self._board.live:
            self._live.start()
            self._live.update(self._render(), refresh=True)

    def _render(self) -> RenderableType:
        board, now = self._board, time.time()
        spinner = SPINNER[int(now / FRAME) % len(SPINNER)]
        rows = []
        for progress in board.maps.values():
            filled = BAR * progress.done // progress.total
            bar = ("━" * filled, "cyan"), ("─" * (BAR - filled), "dim")
            rows.append(Text.assemble(*bar, f" {map_line(progress)}"))
        working = [a for a in board.live.values() if a.doing != "queued"]
        if board.maps:  # the top run only stands over its children
            working = [activity for activity in working if activity.spec.parent]
        most = max(3, min(16, self._console.height - 6))
        for activity in sorted(working[:most], key=_place_in_tree):
            doing = (
                "waiting for subagents" if activity.doing.startswith("Agent") else activity.doing
            )
            rows.append(
                Text.assemble(
                    ("  " * activity.level + f"{spinner} ", "cyan"),
                    activity.title,
                    (f" · {one_line(doing, 100)} · {duration_label(now - activity.since)}", "dim"),
                )
            )
        hidden = len(board.live) - min(most, len(working)) - bool(board.maps)
        more = f"{hidden:,} more · " if hidden > 0 else ""
        rows.append(Text(f"{more}{usage_label(board.usage)} · Ctrl-C stops", "dim"))
        for row in rows:
            row.no_wrap, row.overflow = True, "ellipsis"
        return Group(*rows)


def _place_in_tree(activity: Activity) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", activity.spec.id.partition(".")[2])]
