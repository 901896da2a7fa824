"""The one decision behind the gate: grant, deny rules, guards, mode."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from depute.core.grant import MODES, Grant, Mode
from depute.core.text import fold
from depute.core.tool import Intent
from depute.policy.bounds import bounds_of
from depute.policy.files import judge_files
from depute.policy.grants import why_not_named, why_not_skill, why_read_only
from depute.policy.paths import Roots
from depute.policy.rules import Rule, matches_name, parse_rules
from depute.policy.verdict import ALLOW, TAINTED, Standing, Verdict, ask, deny
from depute.policy.view import PathView

__all__ = ["Policy", "Verdict"]


class Policy:
    """A session's mode and allow rules. Deny rules are part of each grant."""

    def __init__(
        self,
        mode: Mode,
        allow: Iterable[str],
        *,
        root: str,
        user_home: str | None,
        sandboxed: Callable[[], bool],
        networked: bool = False,  # the sandbox lets every command reach the network
        copy: str | None = None,  # on a worker, where the files of `root` are
    ) -> None:
        self.mode = mode
        self._roots = Roots(root, user_home, copy)
        self._sandboxed = sandboxed
        self._networked = networked
        self._allowed: tuple[Rule, ...] = ()
        self._urls: set[int] = set()  # hashes, since pages hold many long URLs
        self._views: dict[Grant, PathView] = {}
        self._standings: dict[tuple[Grant, str, Mode], Standing] = {}
        self.allow(allow)

    def allow(self, rules: Iterable[str]) -> None:
        self._allowed = tuple(dict.fromkeys((*self._allowed, *parse_rules(rules))))
        self._standings.clear()

    @property
    def allowed(self) -> tuple[str, ...]:
        return tuple(rule.text for rule in self._allowed)

    def mode_for(self, grant: Grant) -> Mode:
        modes = [self.mode, *(layer.mode for layer in grant.layers if layer.mode)]
        return min(modes, key=MODES.index)

    def note_urls(self, text: str) -> None:
        """Remember URLs that appeared verbatim: fetching one carries nothing out."""
        if "://" in text:
            from depute.policy.web import find_urls

            self._urls.update(map(hash, find_urls(text)))

    def view(self, grant: Grant) -> PathView:
        if grant not in self._views:
            self._views[grant] = PathView(grant, self._roots)
        return self._views[grant]

    def judge(
        self, grant: Grant, intent: Intent, untrusted: bool = False, draft: bool = False
    ) -> Verdict:
        """A `draft` edit needs no approval for the session's ask mode, only for an agent's own."""
        tool, kind = intent.tool, intent.kind
        standing = self._standings.get((grant, tool, self.mode)) or self._stand(grant, tool)
        if standing.refusal:
            return deny(standing.refusal)
        if draft and standing.mode == "ask" and all(one.mode != "ask" for one in grant.layers):
            standing = replace(standing, mode="edit")
        if kind == "read" or kind == "edit":
            return judge_files(standing, tool, intent.places, kind == "edit")
        if kind == "command":
            from depute.policy.commands.judge import judge_command

            return judge_command(standing, intent, self._sandboxed(), self._networked, untrusted)
        if kind == "fetch":
            from depute.policy.web import judge_fetch, url_key

            suspect = untrusted and hash(url_key(intent.url)) not in self._urls
            return judge_fetch(standing, intent, suspect)
        if kind == "act":
            return _judge_act(standing, intent, untrusted)
        if kind == "runtime":
            return _judge_runtime(standing, intent, untrusted)
        reason = None
        if intent.name and tool == "Skill":
            reason = why_not_skill(grant, intent.name)
        elif intent.name and kind == "delegate":
            reason = bounds_of(grant, "Agent").why_not_name(intent.name)
        return deny(reason) if reason else ALLOW

    def contains(self, grant: Grant, intent: Intent, untrusted: bool) -> bool:
        """Whether a call asks only because the mode is ask, and not because of a guard."""
        layers = tuple(
            replace(one, mode=None) if one.mode == "ask" else one for one in grant.layers
        )
        verdict = self.judge(replace(grant, layers=layers), intent, untrusted, draft=True)
        return verdict.action == "allow"

    def _stand(self, grant: Grant, tool: str) -> Standing:
        planning = "the session is in plan mode" if self.mode == "plan" else None
        standing = self._standings[grant, tool, self.mode] = Standing(
            grant=grant,
            mode=self.mode_for(grant),
            roots=self._roots,
            view=self.view(grant),
            allowed=self._allowed,
            refusal=why_not_named(grant, tool),
            read_only=why_read_only(grant) or planning,
        )
        return standing


def _judge_runtime(standing: Standing, intent: Intent, untrusted: bool) -> Verdict:
    name, rule = intent.name, f"Runtime({intent.name})"
    if reason := bounds_of(standing.grant, intent.tool).why_not_name(name):
        return deny(reason)
    if intent.places and standing.read_only:
        return deny(f"The {name} runtime would change files, and {standing.read_only}.")
    if standing.mode == "bypass":
        return ALLOW
    if untrusted and intent.access != "sandbox":
        return ask(f"The {name} runtime can reach the network, and {TAINTED}.")
    if any(one.names("runtime") and matches_name(one, name) for one in standing.allowed):
        return ALLOW
    if intent.access == "host":
        return ask(f"No sandbox works here, so the {name} runtime needs approval.", rule)
    if intent.places and standing.mode == "ask":
        does = f"The {name} runtime edits files and runs commands without asking"
        return ask(f"{does}, so it needs approval in ask mode (not with --mode edit).", rule)
    return ALLOW


def _judge_act(standing: Standing, intent: Intent, untrusted: bool) -> Verdict:
    tool = intent.tool
    if standing.read_only:
        return deny(f"{tool} can change things, and {standing.read_only}. Report it instead.")
    if standing.mode == "bypass":
        return ALLOW
    if untrusted:
        return ask(f"{tool} could carry data out, and {TAINTED}.")
    if intent.name:  # the only rule that fits would allow every call of the tool, by any agent
        return ask(f"The {intent.name} runtime does not say exactly what this call would do.")
    if any(rule.pattern is None and rule.names(fold(tool)) for rule in standing.allowed):
        return ALLOW
    return ask(f"{tool} can change things, so it needs approval.", tool)
