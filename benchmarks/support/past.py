"""A journal with a month of sessions in it."""

import time
from contextlib import aclosing
from pathlib import Path
from random import Random

from depute.core import events as ev
from depute.core.agent import AgentSpec
from depute.core.config import Limits
from depute.core.grant import Grant
from depute.core.messages import Reply, Usage
from depute.core.report import Receipt, Report
from depute.sdk.history.sessions import open_journal

AGENTS = "explorer", "plan", "code-reviewer", "advisor", "editor", "general"


async def fill_journal(home: Path, sessions: int, runs: int = 2) -> None:
    """Sessions s0, s1… of users user0 to user9, with so many runs each."""
    random = Random(1)
    async with aclosing(open_journal(home, {})) as journal:
        for number in range(sessions):
            async with journal.drive(f"s{number}", lambda event: None) as writer:
                for event in _session(number, sessions, runs, random):
                    writer.append(event)


def _session(number: int, sessions: int, runs: int, random: Random) -> list[ev.Event]:
    session, at = f"s{number}", time.time() - (sessions - number) * 29 * 86_400 / sessions
    user = f"user{number % 10}"
    terms = ev.SessionOpened(
        workspace="/project", mode="ask", limits=Limits(), user=user, run=session
    )
    events: list[ev.Event] = [terms]
    for place in range(runs):
        run, parent = (f"{session}.1.{place}", session) if place else (session, None)
        agent, model = random.choice(AGENTS), f"scripted/model{random.randrange(3)}"
        status = random.choices(("completed", "failed", "cancelled"), (18, 1, 1))[0]
        spec = ev.RunSpec(id=run, parent=parent, agent=AgentSpec(agent), grant=Grant(), model=model)
        report = Report(id=run, agent=agent, model=model, status=status, receipt=Receipt())
        own = [
            ev.RunStarted(spec=spec),
            ev.Prompted(
                text=f"Find every caller of function{number} in module{place}, and say why"
            ),
            ev.Replied(reply=Reply("Found it.", usage=Usage(9000, 6000, 300, 0.01))),
            *([] if place else [ev.Refused(tool="Bash", reason="It is denied.")]),
            ev.RunFinished(report=report),
        ]
        for step, event in enumerate(own):
            event.run, event.agent, event.at = run, agent, at + step
        events += own
    return events
