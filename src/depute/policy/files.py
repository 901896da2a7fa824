"""Verdicts on reading and changing files: deny rules, the path guard, then the mode."""

from collections.abc import Callable

from depute.core.text import fold
from depute.core.tool import Place
from depute.policy.bounds import Bounds, bounds_of
from depute.policy.paths import path_set, pattern_for
from depute.policy.rules import Rule
from depute.policy.verdict import ALLOW, Standing, Verdict, ask, deny
from depute.policy.view import is_protected, is_secret


def judge_files(standing: Standing, tool: str, places: tuple[Place, ...], edits: bool) -> Verdict:
    if edits and standing.read_only:
        return deny(f"{tool} is refused: {standing.read_only}. Report the change instead.")
    verdict = ALLOW
    for place in places:
        one = judge_place(standing, tool, place, edits)
        if one.action == "deny":
            return one
        if one.action == "ask":
            verdict = ask(verdict.reason or one.reason, *verdict.rules, *one.rules)
    if edits and not places and standing.mode == "ask":
        return ask(f"{tool} needs approval in ask mode.")
    return verdict


def judge_place(standing: Standing, tool: str, place: Place, edits: bool) -> Verdict:
    name = place.name
    names = (name,) if place.spelled is None else (name, place.spelled)
    bounds = bounds_of(standing.grant, tool)
    if bounds.denied and (reason := why_path_denied(standing, tool, names)):
        return deny(reason)
    if bounds.scopes and (reason := _why_out_of_scope(standing, bounds, tool, place)):
        return deny(reason)
    if not place.inside and not _allowed(standing, tool, place, bool):
        through = f" (through the link {place.spelled})" if place.spelled else ""
        return deny(
            f"{name}{through} is outside the workspace. Work inside it; "
            "the user can add a folder with --add-dir."
        )
    if standing.mode == "bypass":
        return ALLOW
    if any(map(is_secret, names)) and not _allowed(standing, tool, place, _aimed(is_secret, name)):
        return _ask(f"{names[-1]} may hold secrets, so {tool} needs approval.", place, edits)
    if not edits:
        return ALLOW
    if any(map(_steers, names)) and not _allowed(standing, tool, place, _aimed(_steers, name)):
        reason = (
            f"{names[-1]} belongs to git, hooks, settings or agents, so a change needs approval."
        )
        return _ask(reason, place, edits)
    if standing.mode == "edit" or _allowed(standing, tool, place, lambda _: True):
        return ALLOW
    return _ask(f"Changing {name} needs approval in ask mode (not with --mode edit).", place, edits)


def why_path_denied(standing: Standing, tool: str, names: tuple[str, ...]) -> str | None:
    bounds = bounds_of(standing.grant, tool)
    takes_folders = tool in ("Move", "Delete")
    keeps = standing.view.hides if tool in ("Read", "Grep", "Glob") else standing.view.protects
    if not takes_folders and not any(map(keeps, names)):
        return None  # the view has all the rules in one expression

    def matches(rule: Rule) -> bool:
        paths = path_set((rule.pattern or "",), standing.roots, True)
        return any(paths.has(name) or (takes_folders and paths.lies_below(name)) for name in names)

    return bounds.why_denied(names[-1], matches)


def _why_out_of_scope(standing: Standing, bounds: Bounds, tool: str, place: Place) -> str | None:
    def matches(rule: Rule) -> bool:
        paths = path_set((rule.pattern or "\0",), standing.roots, False)
        if tool in ("Grep", "Glob"):  # the view keeps the rest out of their results
            return standing.view.reaches(paths, place.name)
        return paths.has(place.name, place.inside)

    return bounds.why_out_of_scope(place.name, matches)


def _allowed(standing: Standing, tool: str, place: Place, counts: Callable[[str], bool]) -> bool:
    """Whether an allow rule whose pattern `counts` matches where the path really leads."""
    tool = fold(tool)
    for rule in standing.allowed:
        if rule.covers(tool) and counts(rule.pattern or ""):
            if rule.pattern is None:
                return True
            if path_set((rule.pattern,), standing.roots, False).has(place.name, place.inside):
                return True
    return False


def _aimed(guarded: Callable[[str], bool], name: str) -> Callable[[str], bool]:
    """A guard yields to `Read(.env*)`, which is meant for it, but not to `Read` or `Read(**)`."""
    return lambda pattern: pattern == pattern_for(name) or guarded(pattern.replace("*", ""))


def _steers(name: str) -> bool:
    """Protected, or the one folder that is not but could be swapped along with its agents."""
    return is_protected(name) or fold(name) == ".github"


def _ask(reason: str, place: Place, edits: bool) -> Verdict:
    return ask(reason, f"{'Edit' if edits else 'Read'}({pattern_for(place.name)})")
