"""Turns what an external program says into a run's own events."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from depute.core import events as ev
from depute.core.errors import ToolError
from depute.core.messages import Reply, Usage
from depute.core.report import Command
from depute.core.text import clip, one_line
from depute.core.tool import Outcome
from depute.engine.run import Run
from depute.engine.tree import SHORTEST_SECRET

MAX_RESULT = 30_000  # characters of a call's result that are stored
MAX_UNKNOWN = 5  # kinds of event that a note names


class Relay:
    def __init__(self, run: Run, session: str | None, keys: Sequence[str]) -> None:
        self.run = run
        self._keys = [key for key in keys if len(key) >= SHORTEST_SECRET]
        self.session = session  # the program's own name for this conversation
        self.model: str | None = None
        self.usage = Usage()
        self.problem = ""  # the last one that it reported
        self.notes: list[str] = []  # for the receipt
        self.unknown: Counter[str] = Counter()
        self.acted = asyncio.Event()  # set whenever one of its calls ends
        self._thinking: list[str] = []
        self._open: dict[str, ev.CallStarted] = {}
        self._calls = 0

    def clean(self, text: str) -> str:
        """Without the program's own keys either."""
        for key in self._keys:
            text = text.replace(key, "[key hidden]")
        return self.run.tree.clean(text)

    def opened(self, session: object) -> None:
        """Recorded at once, so that the conversation can be taken up even after a crash."""
        if not isinstance(session, str) or session.startswith("-"):
            raise ValueError("that is no session id")
        if session != self.session and (started := self.run.record.program):
            self.session = session
            self.run.log(ev.ProgramStarted(writes=started.writes, session=session))

    def say(self, text: str) -> None:
        """Add to the message under way."""
        self.run.delta(self.clean(text))

    def think(self, text: str) -> None:
        self._thinking.append(text := self.clean(text))
        self.run.delta(text, thinking=True)

    def new_message(self) -> None:
        if self.run.streamed:
            self.end_message()

    def end_message(self, even_if_empty: bool = False) -> None:
        run = self.run
        if run.streamed or self._thinking or even_if_empty:
            text, thinking = (self.clean("".join(it)) for it in (run.streamed, self._thinking))
            run.streamed.clear()
            self._thinking.clear()
            run.log(ev.Replied(reply=Reply(text, thinking=thinking)))

    def notice(self, text: str) -> None:
        self.run.log(ev.Notice(text=one_line(self.clean(text), 500)))

    def warn(self, text: str) -> None:
        self.notice(text)
        self.problem = text

    def skip(self, kind: object) -> None:
        """An event that this version does not know."""
        name = one_line(str(kind), 40)
        self.unknown[name if name in self.unknown or len(self.unknown) < MAX_UNKNOWN else "…"] += 1

    def begin(self, key: str, tool: str, summary: str) -> None:
        if key in self._open:
            return
        self.end_message()
        summary = clip(self.clean(summary), MAX_RESULT)
        started = ev.CallStarted(position=self._calls, tool=one_line(tool, 60), summary=summary)
        self._calls += 1
        self._open[key] = started
        self.run.log(started)

    def end(
        self,
        key: str,
        text: str = "",
        *,
        failed: bool = False,
        exit_code: int | None = None,
        read: str | None = None,
        denied: bool = False,
    ) -> None:
        if not (started := self._open.pop(key, None)):
            return
        exit_code = exit_code if isinstance(exit_code, int) else None
        tool, summary = started.tool, started.summary
        outcome = Outcome(
            clip(self.clean(text), MAX_RESULT),
            is_error=failed or denied,
            read=(self.name_of(read),) if read and not failed else (),
            command=Command(summary, exit_code) if tool == "Bash" and not denied else None,
            denied=denied,
            untrusted=not denied and tool.startswith(("Web", "mcp__")),
        )
        event = ev.CallFinished(
            position=started.position, tool=tool, summary=summary, outcome=outcome
        )
        self.run.log(event)
        self.acted.set()

    def end_calls(self) -> None:
        for key in list(self._open):
            self.end(key, "The program ended without saying how this call went.", failed=True)

    def name_of(self, path: str) -> str:
        with suppress(ToolError, OSError, ValueError):
            return self.run.workspace.locate(path).name
        return path
