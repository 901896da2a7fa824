"""The patterns in a grant that bound the calls of one tool."""

from collections.abc import Callable
from functools import lru_cache

from msgspec import Struct

from depute.core.grant import Grant, Layer
from depute.core.text import fold
from depute.policy.rules import READERS, WRITERS, Rule, matches_name, parse_rules


class Bounds(Struct, frozen=True):
    denied: tuple[tuple[Rule, Layer], ...]  # a call may match none of these
    scopes: tuple[tuple[tuple[Rule, ...], Layer], ...]  # and must match one rule of each of these

    def why_denied(self, subject: str, matches: Callable[[Rule], bool]) -> str | None:
        for rule, layer in self.denied:
            if matches(rule):
                return denial(subject, rule, layer)
        return None

    def why_out_of_scope(self, subject: str, matches: Callable[[Rule], bool]) -> str | None:
        for rules, layer in self.scopes:
            if not any(map(matches, rules)):
                return (
                    f"{subject} is outside the tools of {layer.origin}, which allow only "
                    f"{', '.join(rule.text for rule in rules)}. Keep to that, or widen the list."
                )
        return None

    def why_not_name(self, name: str) -> str | None:
        def matches(rule: Rule) -> bool:
            return matches_name(rule, name)

        return self.why_denied(name, matches) or self.why_out_of_scope(name, matches)


def denial(subject: str, rule: Rule, layer: Layer) -> str:
    return (
        f"{subject} is denied by the rule {rule.text} of {layer.origin}. "
        "Work without it; only the user can remove that rule."
    )


@lru_cache(maxsize=4096)
def bounds_of(grant: Grant, name: str) -> Bounds:
    tool = fold(name)
    # A path that may not be read may not be edited or moved either, as both would reveal it.
    kin = READERS if tool in READERS else READERS + WRITERS if tool in WRITERS else ()
    withheld = Layer("this agent's delegateOnly", deny=grant.withheld)
    denied = tuple(
        (rule, layer)
        for layer in (*grant.layers, withheld)
        for rule in parse_rules(layer.deny)
        if rule.pattern and (rule.names(tool) or rule.tool in kin)
    )
    scopes = tuple((rules, layer) for layer in grant.layers if (rules := _scope(layer, tool)))
    return Bounds(denied, scopes)


def _scope(layer: Layer, tool: str) -> tuple[Rule, ...]:
    """The patterns that a layer's `tools` confine a tool to; none if it is unconfined."""
    rules = parse_rules(layer.tools or ())
    head = "read" if tool in READERS else "edit" if tool in WRITERS else tool
    for name in (tool, head):
        named = tuple(rule for rule in rules if rule.names(name))
        if named and all(rule.pattern is not None for rule in named):
            return named
    return ()
