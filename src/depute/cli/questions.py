"""Questions to the person at the terminal while a headless run goes on."""

import asyncio
import os
import sys
import termios
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rich.console import Console
from rich.text import Text

from depute.cli.progress import Progress
from depute.core.events import Answer, ApprovalAsked
from depute.core.text import cut_warning, one_line, visible
from depute.engine.approvals import Decision

_ANSWERS: dict[str, Answer] = {"y": "once", "yes": "once", "s": "session", "a": "always"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class Questions:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._console = Console(stderr=True, highlight=False, soft_wrap=True)
        self._one_at_a_time = asyncio.Lock()

    async def approve(self, request: ApprovalAsked) -> Decision:
        async with self._terminal():
            who = " › ".join(one_line(name, 40) for name in (*request.ancestors, request.agent))
            what = f"{request.tool} {one_line(request.summary, 100)}"
            self._console.print(Text.assemble("\n", (who, "bold"), " asks: ", (what, "bold")))
            for line in visible(request.preview).splitlines():
                self._console.print(Text(f"  {line}", _DIFF_STYLES.get(line[:1], "")))
            if warning := cut_warning(request.preview):
                self._console.print(Text(warning, "bold red"))
            self._console.print(Text(visible(request.reason), "dim"))
            lasting = ""
            if request.rules:
                lasting = "[s]ession, [a]lways, "
                rules = visible(", ".join(request.rules))
                self._console.print(Text(f"Session and always allow: {rules}", "dim"))
            while True:
                typed = await self._ask(f"[y]es once, {lasting}[n]o, or n and what to do instead: ")
                word, _, message = typed.partition(" ")
                word = word.lower().rstrip(",:.")
                if word in ("n", "no"):
                    return Decision("no", message.strip())
                answer = _ANSWERS.get(word[:1] if word in ("session", "always") else word)
                if answer and not message and (lasting or answer == "once"):
                    return Decision(answer)

    async def go_on(self, reason: str) -> bool:
        async with self._terminal():
            typed = await self._ask(f"\n{reason} Allow as much again? [y/N] ")
            return typed.lower() in ("y", "yes")

    @asynccontextmanager
    async def _terminal(self) -> AsyncIterator[None]:
        async with self._one_at_a_time:
            with self._progress.aside(sys.stderr):
                yield

    async def _ask(self, question: str) -> str:
        loop, terminal = asyncio.get_running_loop(), sys.stdin.fileno()
        termios.tcflush(terminal, termios.TCIFLUSH)  # what was typed earlier is no answer
        self._console.print(Text(question), end="")
        readable = asyncio.Event()
        loop.add_reader(terminal, readable.set)
        try:
            await readable.wait()
            return (os.read(terminal, 65536) or b"n").decode(errors="replace").strip()
        except asyncio.CancelledError:
            self._console.print(Text("(no longer needed)", "dim"))
            raise
        finally:
            loop.remove_reader(terminal)
