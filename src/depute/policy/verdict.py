"""The gate's answer, and the circumstances of the call that it answers."""

from typing import Literal

from msgspec import Struct

from depute.core.grant import Grant, Mode
from depute.core.tool import Permit
from depute.policy.paths import Roots
from depute.policy.rules import Rule
from depute.policy.view import PathView


class Verdict(Struct, frozen=True):
    action: Literal["allow", "ask", "deny"]
    reason: str = ""
    rules: tuple[str, ...] = ()  # what a lasting yes would allow; none if no rule would help
    permit: Permit = Permit()


class Standing(Struct, frozen=True):
    """All that decides one grant's calls of one tool, but for the call itself."""

    grant: Grant
    mode: Mode
    roots: Roots
    view: PathView
    allowed: tuple[Rule, ...]  # every allow rule of the session
    refusal: str | None  # why the grant lacks this tool
    read_only: str | None  # why nothing may be changed


ALLOW = Verdict("allow")
TAINTED = "this run has read untrusted text from the web or an MCP server"


def deny(reason: str) -> Verdict:
    return Verdict("deny", reason)


def ask(reason: str, *rules: str) -> Verdict:
    return Verdict("ask", reason, rules)
