"""One-line renderings that every face shares, so that a run reads the same everywhere."""

from depute.core.messages import Usage
from depute.core.text import count

_MARKS = {"completed": "✓", "running": "●", "cancelled": "■", "interrupted": "■"}


def status_mark(status: str) -> str:
    return _MARKS.get(status, "✗")


def status_label(status: str) -> str:
    """`✓ completed`, `✗ over budget`."""
    return f"{status_mark(status)} {status.replace('_', ' ')}"


def short_number(number: int) -> str:
    """`950`, `12.3k`, `4.1M`."""
    if number < 1000:
        return str(number)
    return f"{number / 1e3:.1f}k" if number < 999_950 else f"{number / 1e6:.1f}M"


def cost_label(usd: float | None) -> str:
    """`$1.25`, `$0.0042`, or `no price`."""
    if usd is None:
        return "no price"
    if 0 < usd < 0.0001:
        return "<$0.0001"
    return f"${usd:.4f}" if 0 < usd < 0.1 else f"${usd:,.2f}"


def usage_label(usage: Usage) -> str:
    """`12.3k tokens · $0.04`, without the cost when no price is known."""
    tokens = usage.tokens
    label = count(tokens, "token") if tokens < 1000 else f"{short_number(tokens)} tokens"
    return label if usage.usd is None else f"{label} · {cost_label(usage.usd)}"


def duration_label(seconds: float) -> str:
    """`0.4s`, `42s`, `3m 05s`, `2h 10m`."""
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"
    return f"{minutes // 60}h {minutes % 60:02}m"
