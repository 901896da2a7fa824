"""A grant and a mode, as the few switches that another agent's program has."""

from msgspec import Struct

from depute.core.errors import Denied
from depute.core.grant import Grant, Mode
from depute.core.text import fold
from depute.policy.bounds import bounds_of
from depute.policy.grants import is_read_only, why_not_named
from depute.policy.rules import parse_rules

_NETWORK = ("BashNetwork", "WebFetch")


class Terms(Struct, frozen=True):
    writes: bool  # it may change the workspace, with its editor or with commands
    network: bool  # its commands may reach the network
    search: bool  # it may use its provider's web search
    fetches: bool  # the grant lets it reach other sites, if only with approval


def terms_for(grant: Grant, mode: Mode, *, networked: bool, contained: bool) -> Terms:
    """The most that gives no more than the grant. Raises Denied if even the least gives more.

    `networked`: settings give every command the network. `contained`: the program can keep its
    tools off the network while it talks to its model.
    """
    if reason := why_not_named(grant, "Read"):
        raise Denied(f"It cannot be kept from reading files. {reason}")
    editors = [tool for tool in ("Edit", "Write") if not why_not_named(grant, tool)]
    writes = bool(editors) and mode != "plan" and not is_read_only(grant)
    if writes:
        if reason := why_not_named(grant, "Bash"):
            raise Denied(f"It cannot edit without running commands. {reason}")
        if rule := _limit_on(grant, "Bash"):
            raise Denied(f"Its commands cannot be checked against {rule}.")
        for tool in editors:
            for rules, layer in bounds_of(grant, tool).scopes:
                raise Denied(f"Its edits cannot be kept to {rules[0].text} of {layer.origin}.")
    elif rule := _denial_of(grant, "Bash", whole=True):
        raise Denied(f"It runs commands even to read, against {rule}.")
    offline = next(filter(None, (_limit_on(grant, tool) for tool in _NETWORK)), None)
    if not contained and (rule := offline or _denial_of(grant, "WebSearch")):
        raise Denied(f"It cannot be kept off the network, as {rule} requires.")
    return Terms(
        writes=writes,
        network=writes and not offline and (networked or mode == "bypass"),
        search=not why_not_named(grant, "WebSearch") and not _limit_on(grant, "WebFetch"),
        fetches=not why_not_named(grant, "WebFetch"),
    )


def _denial_of(grant: Grant, tool: str, whole: bool = False) -> str | None:
    for layer in grant.layers:
        for rule in parse_rules(layer.deny):
            if rule.names(fold(tool)) and not (whole and rule.pattern):
                return f"the deny rule {rule.text} of {layer.origin}"
    return None


def _limit_on(grant: Grant, tool: str) -> str | None:
    """A rule that lets through only some calls of a tool, or none."""
    bounds = bounds_of(grant, tool)
    for rule, layer in bounds.denied:
        return f"the deny rule {rule.text} of {layer.origin}"
    for rules, layer in bounds.scopes:
        return f"the rule {rules[0].text} of {layer.origin}"
    return _denial_of(grant, tool)
