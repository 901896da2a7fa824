"""Events written straight to a journal, for tests of what reads them."""

from depute.core import events as ev
from depute.core.agent import AgentSpec
from depute.core.config import Limits
from depute.core.grant import Grant
from depute.core.messages import Reply, ToolCall, Usage
from depute.core.report import Receipt, Report
from depute.core.tool import Outcome

USAGE = Usage(100, 40, 10, 0.25)


def opened(session, workspace="/code", user=None):
    return ev.SessionOpened(
        run=session, workspace=str(workspace), mode="ask", limits=Limits(), user=user
    )


def started(run, agent="main", model="script/a"):
    parent = run.rsplit(".", 2)[0] if "." in run else None
    spec = ev.RunSpec(id=run, parent=parent, agent=AgentSpec(agent), grant=Grant(), model=model)
    return ev.RunStarted(run=run, spec=spec)


def finished(run, agent="main", model="script/a", text="done", status="completed"):
    receipt = Receipt(tool_calls=1, files_read=["a.py"])
    report = Report(id=run, agent=agent, model=model, status=status, text=text, receipt=receipt)
    return ev.RunFinished(run=run, report=report)


def worked(run, agent="main", model="script/a", task="Look around", result="x = 1", text="done"):
    """A run with one Read and an answer: two turns of USAGE each."""
    call = ToolCall("c", "Read", '{"file_path": "a.py"}')
    outcome = Outcome(result, read=("a.py",))
    return [
        started(run, agent, model),
        ev.Prompted(run=run, text=task, origin="parent" if "." in run else "user"),
        ev.Delivered(run=run),
        ev.Replied(run=run, reply=Reply(calls=(call,), usage=USAGE)),
        ev.CallFinished(run=run, position=0, tool="Read", summary="a.py", outcome=outcome),
        ev.Replied(run=run, reply=Reply(text, usage=USAGE)),
        finished(run, agent, model, text),
    ]


def family(session, workspace="/code", **child):
    """A main agent, its explorer on another model, and that one's advisor."""
    *top, end = worked(session, task="Map the code")
    *middle, middle_end = worked(f"{session}.1.0", "explorer", "script/b", **child)
    bottom = worked(f"{session}.1.0.1.0", "advisor")
    return [opened(session, workspace), *top, *middle, *bottom, middle_end, end]


async def record(journal, session, events):
    async with journal.drive(session, lambda event: None) as writer:
        for event in events:
            writer.append(event)
