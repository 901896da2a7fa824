"""Verdicts on shell commands."""

import os
from collections.abc import Sequence

from depute.core.text import one_line
from depute.core.tool import Intent, Permit, Place
from depute.policy.bounds import Bounds, bounds_of
from depute.policy.commands import matching
from depute.policy.commands.mentions import Mentions, mentions_of
from depute.policy.commands.observing import observes, only_filters, opens_only_what_it_names
from depute.policy.commands.parse import Part, Script, parse
from depute.policy.commands.words import is_dynamic, shown
from depute.policy.files import judge_place, why_path_denied
from depute.policy.rules import SHELLS, Rule, parse_rules
from depute.policy.verdict import ALLOW, TAINTED, Standing, Verdict, ask, deny
from depute.policy.view import is_protected, is_secret

_OBSERVE = Permit(read_only=True)
_ESCAPES = {"sandbox": (), "network": ("bashnetwork",), "host": ("bashnetwork", "bashhost")}
_OPENERS = {"sandbox": ("bash",), "network": ("bashnetwork", "bashhost"), "host": ("bashhost",)}


def judge_command(
    standing: Standing, intent: Intent, sandboxed: bool, networked: bool, untrusted: bool
) -> Verdict:
    return _Call(standing, intent, sandboxed).judge(networked, untrusted)


class _Call:
    def __init__(self, standing: Standing, intent: Intent, sandboxed: bool) -> None:
        self.standing = standing
        self.command = intent.command
        self.access = intent.access
        self.confined = sandboxed and intent.access != "host"
        self.script: Script = parse(intent.command)
        self.parts = [part for part in self.script.parts if not part.implied]
        self.mentions: Mentions = mentions_of(self.script, standing.roots)

    def judge(self, networked: bool, untrusted: bool) -> Verdict:
        standing, script = self.standing, self.script
        observing = script.plain and not script.writes and all(map(observes, self.parts))
        if reason := self.why_denied() or self.why_out_of_scope() or self.why_it_writes(observing):
            return deny(reason)
        permit = _OBSERVE if observing and self.access == "sandbox" else Permit()
        verdict = ALLOW if standing.mode == "bypass" else self.guard_paths()
        if verdict is None:
            has_network = networked or not self.confined or self.access != "sandbox"
            if untrusted and has_network and not (observing and self.access == "sandbox"):
                verdict = ask(f"This command can reach the network, and {TAINTED}.")
            else:
                verdict = self.by_mode(observing)
        return Verdict(verdict.action, verdict.reason, verdict.rules, permit)

    def why_denied(self) -> str | None:
        escapes = tuple(
            (rule, layer)
            for layer in self.standing.grant.layers
            for rule in parse_rules(layer.deny)
            if rule.tool in _ESCAPES[self.access]
        )
        bounds = Bounds(bounds_of(self.standing.grant, "Bash").denied + escapes, ())
        subject = f"`{one_line(self.command)}`" + (f" with {self.access} access" if escapes else "")

        def matches(rule: Rule) -> bool:
            if (pattern := rule.pattern) is None:
                return True
            return matching.may_match_text(pattern, " ".join(self.command.split())) or any(
                matching.may_match(pattern, part.words) for part in self.script.parts
            )

        if reason := bounds.why_denied(subject, matches):
            unsure = any(is_dynamic(word) for part in self.parts for word in part.words)
            return reason + unsure * " A variable or glob counts as any word: spell it out."
        if bounds.denied and self.script.opaque:
            return (
                f"This command cannot be checked against the rule {bounds.denied[0][0].text}: "
                f"{self.script.opaque}. Write it as plain commands."
            )
        for tool, names in (("Read", self.mentions.named), ("Edit", self.mentions.changed)):
            if bounds_of(self.standing.grant, tool).denied:
                for name in names:
                    reason = why_path_denied(self.standing, tool, (name,))
                    if reason and not self.is_only_a_word(name):
                        return reason
        return None

    def is_only_a_word(self, name: str) -> bool:
        """As in `pytest -k secret`. Should it be a path after all, the sandbox guards it."""
        mentions = self.mentions
        if not self.confined or name in mentions.shown or name in mentions.changed:
            return False
        bare = "/" not in name and not is_dynamic(name)
        return bare and not os.path.lexists(self.standing.roots.absolute(name))

    def why_out_of_scope(self) -> str | None:
        for scope in bounds_of(self.standing.grant, "Bash").scopes:
            rules = scope[0]
            if self.is_named(rules):
                continue
            strays = [
                shown(part.words)
                for part in self.parts
                if part.words[0] != "cd"
                and not _is_listed(part, rules)
                and (self.script.reads or not only_filters(part))
            ]
            if strays or self.script.writes or not self.script.plain:
                subject = f"`{one_line(strays[0] if strays else self.command)}`"
                return Bounds((), (scope,)).why_out_of_scope(subject, lambda _: False)
        return None

    def why_it_writes(self, observing: bool) -> str | None:
        cause = self.standing.read_only
        if cause and self.access != "sandbox":
            return f"Commands get no {self.access} access here: {cause}."
        if not cause or observing:
            return None
        if active := [part for part in self.parts if not observes(part)]:
            problem = f"`{one_line(shown(active[0].words))}` may write or run something"
        elif self.script.writes:
            problem = "it redirects to a file"
        else:
            problem = self.script.opaque or "it sets variables or uses advanced shell syntax"
        return (
            f"This command is refused: {problem}, and {cause}. Use commands that only observe, "
            "such as git diff, git log, ls, cat and rg, with their arguments spelled out."
        )

    def guard_paths(self) -> Verdict | None:
        for name in self.mentions.shown if self.confined else self.mentions.named:
            if is_secret(name) and os.path.lexists(self.standing.roots.absolute(name)):
                verdict = self.judge_path("Read", name)
                if verdict.action == "allow":
                    continue
                if self.confined:
                    return deny(f"{name} may hold secrets, so commands cannot read it. Use Read.")
                return ask(f"{name} may hold secrets, so this needs approval.", *verdict.rules)
        for name in filter(is_protected, self.mentions.changed):
            if (verdict := self.judge_path("Edit", name)).action == "ask":
                return verdict
        return None

    def by_mode(self, observing: bool) -> Verdict:
        script, inside = self.script, self.access == "sandbox"
        unasked = observing or (self.standing.mode == "edit" and not script.opaque)
        if inside and self.confined and unasked:
            return ALLOW
        rules = [rule for rule in self.standing.allowed if self.opens(rule)]
        if self.is_named(rules):
            return ALLOW
        unlisted = [part for part in self.parts if not _is_listed(part, rules)]
        needed = [part for part in unlisted if not self.is_free(part)]
        regular = script.plain and self.redirects_freely()
        if regular and not needed and (inside or len(unlisted) < len(self.parts)):
            return ALLOW
        patterns = [matching.job_pattern(part) for part in needed]
        if not (regular and patterns and all(patterns)):
            patterns = [matching.exact_pattern(self.command)]
        wanted = dict.fromkeys(f"{SHELLS[self.access]}({pattern})" for pattern in patterns)
        return ask(self.why_ask(observing), *wanted)

    def why_ask(self, observing: bool) -> str:
        if self.access == "network":
            return "A command with network access needs approval."
        if self.access == "host":
            return "A command outside the sandbox needs approval."
        if self.script.opaque:
            return f"This command needs approval, as {self.script.opaque}."
        if self.confined:
            return "Running a command needs approval in ask mode (not with --mode edit)."
        advice = "; Read, Grep and Glob do not" if observing else ""
        return f"No sandbox works here, so this command needs approval{advice}."

    def opens(self, rule: Rule) -> bool:
        return rule.tool in _OPENERS[self.access] or (rule.tool, self.access) == ("*", "sandbox")

    def is_named(self, rules: Sequence[Rule]) -> bool:
        """Whether a rule takes the command as a whole."""
        exact = matching.exact_pattern(self.command)
        return any(rule.pattern in (None, exact) for rule in rules)

    def is_free(self, part: Part) -> bool:
        """Whether a part needs no rule."""
        if not observes(part):
            return False
        if self.confined:
            return True
        unrestricted = not self.standing.view.restricts_reading
        alone = mentions_of(Script([part]), self.standing.roots)
        return opens_only_what_it_names(part, unrestricted) and all(map(self.stays, alone.named))

    def stays(self, name: str) -> bool:
        """Whether a path is in the workspace, links included, and no secret."""
        roots = self.standing.roots
        real = roots.name_of(os.path.realpath(roots.absolute(name)))
        return not real.startswith("/") and not is_secret(name) and not is_secret(real)

    def redirects_freely(self) -> bool:
        if not self.confined:
            return not self.script.reads and not self.script.writes
        targets = mentions_of(Script(writes=self.script.writes), self.standing.roots).changed
        moved = any(part.words[0] in ("cd", "pushd") for part in self.parts)
        return self.standing.mode == "edit" or all(
            not (moved or is_dynamic(name)) and self.judge_path("Edit", name).action == "allow"
            for name in targets
        )

    def judge_path(self, tool: str, name: str) -> Verdict:
        place = Place(self.standing.roots.absolute(name), name, not name.startswith("/"))
        return judge_place(self.standing, tool, place, edits=tool == "Edit")


def _is_listed(part: Part, rules: Sequence[Rule]) -> bool:
    return any(rule.pattern and matching.must_match(rule.pattern, part) for rule in rules)
