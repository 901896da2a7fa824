"""What to tell an external program, derived from its run's events."""

from collections.abc import Iterable

from depute.core import events as ev
from depute.core.text import clip, one_line
from depute.runtimes.external.program import Brief

MAX_HISTORY = 60_000  # characters that retell a conversation which its program has not kept
CUT_SHORT = (
    "Your work on this was cut short, and may be partly done. Look at the workspace before you "
    "repeat anything, then carry on."
)


def brief_from(role: str, events: Iterable[ev.Event]) -> Brief:
    past: list[str] = []  # up to the last answer
    waiting: list[str] = []
    news: list[str] = []  # messages that have no answer yet
    deeds: list[str] = []  # since the last answer
    cut_short = False
    for event in events:
        match event:
            case ev.Prompted():
                waiting.append(event.text)
            case ev.Delivered():
                news, waiting = news + waiting, []
            case ev.ProgramStarted():
                cut_short = True
            case ev.Replied(reply=reply) if reply.text:
                deeds.append(f"<you>{reply.text}</you>")
            case ev.CallFinished():
                deeds.append(f"<call>{event.tool} {one_line(event.summary, 200)}</call>")
            case ev.ProgramEnded(answered=True):
                past += [*(f"<user>{text}</user>" for text in news), *deeds]
                news, deeds, cut_short = [], [], False
    latest = "\n\n".join([*news, CUT_SHORT] if cut_short else news)
    history = clip("\n".join([*past, *deeds]), MAX_HISTORY)
    story = f"<earlier>\n{history}\n</earlier>\n{latest}" if history else latest
    return Brief(role, latest, story)
