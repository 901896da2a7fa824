"""The parts of `depute agents` that talk to a person: the wizard, and their editor."""

import os
from typing import Any

from depute.cli.blocking import interruptible
from depute.core.errors import UsageError
from depute.core.text import printable
from depute.sdk.agents.choices import ACCESS, MODELS, PLACES
from depute.sdk.agents.manager import AgentManager, Place, Stored


def interview(
    manager: AgentManager, given: dict[str, Any], place: Place | None, shadow: bool
) -> tuple[dict[str, Any], Place]:
    """Ask for whatever the flags left out."""
    name = given.get("name")
    while True:
        try:
            manager.check_free(name := name or _ask("Name: "), shadow)
            break
        except UsageError as error:
            print(printable(str(error)))
            name = None
    fields = given | {"name": name}
    if "description" not in fields:
        print("\nWhen should it be used? A parent chooses by this alone.")
        fields["description"] = _ask("> ")
    if "prompt" not in fields:
        print("\nIts instructions. End with a line that holds only a full stop, or Ctrl-D.")
        fields["prompt"] = _paragraphs()
    if "tools" not in fields:
        levels = {key: about for key, (about, _) in ACCESS.items()}
        fields = fields | ACCESS[_choose("What may it touch?", levels)][1]
    if "model" not in fields:
        fields["model"] = _choose("Which model? You can also type provider/name.", MODELS, "/")
    place = place or ("user" if _choose("Where should it be saved?", PLACES) == "user" else None)
    print()
    return fields, place or "project"


def edit_in_editor(manager: AgentManager, name: str) -> Stored | None:
    """Edit a copy, so that a mistake or a second editor never spoils the real file."""
    import shlex
    import subprocess
    import tempfile

    from depute.agents import files

    stored = manager.get(name)
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or (os.isatty(0) and "vi")
    if stored.definition.path is None or stored.text is None:
        raise UsageError(f"{name} has no file to open. Change it with flags, such as --model.")
    if not editor:
        raise UsageError("Give the changes as flags, or set $EDITOR.")
    descriptor, copy = tempfile.mkstemp("-" + os.path.basename(stored.definition.path))
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(stored.text)
    try:
        if status := subprocess.call(f"{editor} {shlex.quote(copy)}", shell=True):
            raise UsageError(f"{editor} ended with status {status}.")
        text = files.read_text(copy)
        saved = None if text == stored.text else manager.rewrite(name, text, stored.version)
    except (UsageError, *files.UNUSABLE) as error:
        raise UsageError(f"Not saved; your text is in {copy}. {files.reason(error)}") from None
    os.unlink(copy)
    return saved


def _line(prompt: str) -> str:
    import readline  # noqa: F401  (gives input() line editing)

    with interruptible():
        return input(prompt)


def _ask(prompt: str, default: str = "") -> str:
    try:
        while not (answer := _line(prompt).strip() or default):
            pass
    except EOFError:
        raise UsageError("Stopped. Nothing was changed.") from None
    return answer


def _paragraphs() -> str:
    lines = [_ask("> ")]
    try:
        while (line := _line("> ")).strip() != ".":
            lines.append(line)
    except EOFError:
        print()
    return "\n".join(lines)


def _choose(question: str, options: dict[str, str], free_with: str | None = None) -> str:
    """One of the keys, or any answer that holds `free_with`."""
    print(f"\n{question}")
    numbered = {str(number): key for number, key in enumerate(options, 1)}
    for number, key in numbered.items():
        print(f"  {number}. {key:8} {options[key]}")
    while True:
        answer = _ask("Choose [1]: ", "1")
        if (key := numbered.get(answer, answer.lower())) in options:
            return key
        if free_with and free_with in answer:
            return answer
        print(f"Type a number from 1 to {len(options)}.")
