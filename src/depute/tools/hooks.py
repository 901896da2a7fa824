"""The user's own commands around tool calls and at a run's end, in Claude Code's protocol.

A hook can only object. Its "allow" means nothing here, and the gate still decides.
"""

import asyncio
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from depute.core.agent import Hook
from depute.core.text import clip, one_line
from depute.core.tool import Outcome

MAX_FEEDBACK = 10_000  # characters
_MAX_OUTPUT = 4 << 20  # bytes of each stream
_REFUSED = 2  # the exit status


class _Specific(Struct, rename="camel"):
    permission_decision: str | None = None
    permission_decision_reason: str | None = None
    additional_context: str | None = None
    updated_input: Any = None


class _Answer(Struct, rename="camel"):
    """What a hook may print."""

    decision: str | None = None
    reason: str | None = None
    go_on: bool = msgspec.field(name="continue", default=True)
    stop_reason: str | None = None
    hook_specific_output: _Specific | None = None


class _Broken(Exception):
    """The hook gave no answer. The message finishes the sentence "The hook …"."""


class Hooks:
    def __init__(
        self,
        hooks: Sequence[Hook],
        *,
        workspace: Path,
        env: Mapping[str, str],
        hidden_variables: Collection[str],
        worktree: Path | None = None,  # where an isolated run's files really are
        vet: Callable[[str], str | None] | None = None,  # why a command line must not be run
    ) -> None:
        self._hooks = tuple(dict.fromkeys(hooks))
        self._workspace = str(workspace)
        self._cwd = str(worktree or workspace)
        self._env = env
        self._vet = vet
        self._hidden = hidden_variables
        self._kept_going: set[str] = set()  # runs whose last attempt to stop was refused

    async def before(self, run_id: str, agent: str, tool: str, arguments: str) -> str | None:
        """Why the call is blocked. A guard that does not work blocks too."""
        if not (hooks := self._matching("PreToolUse", tool)):
            return None
        facts = self._call_facts(tool, arguments)
        answers = await self._ask(hooks, run_id, agent, facts)
        return _joined([_objection(answer) for answer in answers])

    async def after(
        self, run_id: str, agent: str, tool: str, arguments: str, outcome: Outcome
    ) -> str | None:
        """Feedback for the model on a call that succeeded."""
        if outcome.is_error or not (hooks := self._matching("PostToolUse", tool)):
            return None
        response: dict[str, Any] = {"success": True, "output": outcome.text}
        if outcome.command:
            response |= {"stdout": outcome.text, "exit_code": outcome.command.exit_code}
        facts = self._call_facts(tool, arguments) | {"tool_response": response}
        answers = await self._ask(hooks, run_id, agent, facts)
        return _joined([_feedback(answer) for answer in answers])

    async def stop(self, run_id: str, agent: str, text: str) -> str | None:
        """A reason to go on. A broken hook gives none, since no work could satisfy it."""
        if not (hooks := [hook for hook in self._hooks if hook.event == "Stop"]):
            return None
        facts = {"stop_hook_active": run_id in self._kept_going, "last_assistant_message": text}
        asked = await self._ask(hooks, run_id, agent, facts)
        answers = [answer for answer in asked if isinstance(answer, _Answer)]
        reason = _joined([_refusal(answer) for answer in answers])
        if reason and all(answer.go_on for answer in answers):
            self._kept_going.add(run_id)
            return reason
        self._kept_going.discard(run_id)
        return None

    def _matching(self, event: str, tool: str) -> list[Hook]:
        return [h for h in self._hooks if h.event == event and _matches(h.matcher, tool)]

    def _call_facts(self, tool: str, arguments: str) -> dict[str, Any]:
        values = msgspec.json.decode(arguments or "{}")
        # Existing hooks count on the absolute paths that Claude Code's file tools take.
        if tool in ("Read", "Edit", "Write") and isinstance(values.get("file_path"), str):
            path = Path(os.path.normpath(os.path.join(self._workspace, values["file_path"])))
            if path.is_relative_to(self._workspace):
                path = self._cwd / path.relative_to(self._workspace)
            values["file_path"] = str(path)
        return {"tool_name": tool, "tool_input": values}

    async def _ask(
        self, hooks: list[Hook], run_id: str, agent: str, facts: dict[str, Any]
    ) -> list[_Answer | str]:
        """Each hook's answer, or the sentence that says why it has none."""
        common = {"session_id": run_id, "agent_id": run_id, "agent_type": agent}
        event = {"hook_event_name": hooks[0].event, "cwd": self._cwd}
        request = msgspec.json.encode(common | event | facts) + b"\n"

        async def ask(hook: Hook) -> _Answer | str:
            try:
                return await self._run(hook, request)
            except _Broken as error:
                return f"The {hook.event} hook `{one_line(hook.command)}` {error}"

        return await asyncio.gather(*map(ask, hooks))

    async def _run(self, hook: Hook, request: bytes) -> _Answer:
        from depute.workspace.programs import process

        if self._vet and (reason := await asyncio.to_thread(self._vet, hook.command)):
            raise _Broken(f"was not run: {reason}")
        env = process.without(self._env, self._hidden)
        env["CLAUDE_PROJECT_DIR"] = env["DEPUTE_PROJECT_DIR"] = self._cwd
        shell = process.installed("bash", env, self._workspace) or "/bin/sh"
        try:
            _matcher(hook.matcher if hook.event != "Stop" else "")
            done = await process.run(
                [shell, "-c", hook.command],
                cwd=self._cwd,
                env=env,
                input=request,
                timeout=hook.timeout,
                limit=_MAX_OUTPUT,
            )
        except re.error as error:
            raise _Broken(f"has a matcher that is not a regular expression: {error}") from None
        except TimeoutError:
            raise _Broken(f"did not finish in {hook.timeout:g} s.") from None
        except (OSError, ValueError) as error:
            raise _Broken(f"could not start: {error}") from None
        printed = done.stdout.decode("utf-8-sig", "replace").strip()
        errors = done.stderr.decode(errors="replace").strip()
        if done.returncode == _REFUSED:
            return _Answer(decision="block", reason=errors or printed)
        if done.returncode:
            raise _Broken(f"failed with status {done.returncode}. {errors}".strip())
        return _read_answer(printed)


def _matcher(text: str) -> re.Pattern[str]:
    """Plain names match whole; anything else is a regular expression that may match a part."""
    if (text := text.strip()) == "*":
        return re.compile("")
    if re.fullmatch(r"[\w|, -]+", text):
        return re.compile(f"^(?:{'|'.join(re.split(r'[|, ]+', text))})$", re.IGNORECASE)
    return re.compile(text)


def _matches(matcher: str, tool: str) -> bool:
    try:
        pattern = _matcher(matcher)
    except re.error:
        return True  # so that it is reported, and a guard with a typo does not stand open
    return bool(pattern.search(tool) or (tool == "Agent" and pattern.search("Task")))


def _read_answer(printed: str) -> _Answer:
    """Plain text is no answer. A line of logging before the JSON must not hide a refusal."""
    if not (start := re.search(r"(?m)^\s*\{", printed)):
        return _Answer()
    try:
        return msgspec.json.decode(printed[start.start() : printed.rfind("}") + 1], type=_Answer)
    except (msgspec.DecodeError, RecursionError) as error:
        raise _Broken(f"printed JSON that cannot be read: {error}") from None


def _refusal(answer: _Answer) -> str | None:
    if answer.decision in (None, "approve", "allow"):
        return None
    return answer.reason or "A hook refused, and gave no reason."


def _objection(answer: _Answer | str) -> str | None:
    if isinstance(answer, str):
        return answer
    specific = answer.hook_specific_output or _Specific()
    why = specific.permission_decision_reason
    if specific.permission_decision == "ask":
        return f"A hook wants the user to confirm this, so it was not run. {why or ''}".strip()
    if specific.permission_decision not in (None, "allow"):
        return why or "A hook refused, and gave no reason."
    if not answer.go_on:
        return answer.stop_reason or "A hook asked to stop."
    if (refusal := _refusal(answer)) or specific.updated_input is None:
        return refusal
    wanted = msgspec.json.encode(specific.updated_input).decode()
    return f"A hook wants this call made with other arguments: {wanted}"


def _feedback(answer: _Answer | str) -> str | None:
    if isinstance(answer, str):
        return answer
    specific = answer.hook_specific_output or _Specific()
    halt = None if answer.go_on else answer.stop_reason or "A hook asked to stop."
    return _joined([_refusal(answer), specific.additional_context, halt])


def _joined(messages: list[str | None]) -> str | None:
    return clip("\n".join(filter(None, messages)), MAX_FEEDBACK) or None
