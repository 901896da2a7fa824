"""How both bridges put an approval, and a run's progress, into words."""

from depute.core.events import Answer, ApprovalAsked
from depute.core.labels import usage_label
from depute.core.text import count, cut_warning, one_line, visible
from depute.sdk.activity import Activity


def question(request: ApprovalAsked) -> str:
    who = " › ".join(one_line(name, 40) for name in (*request.ancestors, request.agent))
    return f"{who} asks: {one_line(request.tool)} {one_line(request.summary, 200)}"


def particulars(request: ApprovalAsked) -> str:
    """Whole, since a person approves only what they were shown."""
    lasting = f"A lasting yes allows: {', '.join(request.rules)}" if request.rules else ""
    parts = cut_warning(request.preview), request.preview, request.reason, lasting
    return visible("\n\n".join(filter(None, parts)))


def choices(request: ApprovalAsked) -> dict[Answer, str]:
    lasting: dict[Answer, str] = {"session": "Allow for this session", "always": "Always allow"}
    return {"once": "Allow once", **(lasting if request.rules else {}), "no": "Refuse"}


def progress_line(activity: Activity) -> str:
    parts = one_line(activity.doing, 120), count(activity.calls, "tool call")
    return " · ".join((*parts, usage_label(activity.usage)))
