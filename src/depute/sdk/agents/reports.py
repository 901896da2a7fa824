"""The catalogue as plain data, for `depute agents list` and `check` and for other faces."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct

from depute.agents import files
from depute.agents.catalogue import Catalogue
from depute.agents.definition import Definition, from_text
from depute.agents.secrets import find_secrets
from depute.agents.skills import Skills
from depute.agents.tool_names import translate
from depute.sdk.settings.levels import Settings


class Finding(Struct, frozen=True):
    path: str
    level: Literal["error", "warning"]
    message: str


def summary(definition: Definition) -> dict[str, Any]:
    spec = definition.spec
    known = None if spec.tools is None else [tool for tool in spec.tools if translate(tool)]
    return {
        "name": spec.name,
        "description": spec.description,
        "path": definition.path,
        "enabled": definition.enabled,
        "tools": known,
        "model": spec.model,
        "warnings": definition.warnings,
        "scope": definition.scope,
    }


def listing(catalogue: Catalogue) -> dict[str, Any]:
    return {"agents": [summary(item) for item in catalogue.definitions], "errors": catalogue.errors}


def check_catalogue(catalogue: Catalogue, settings: Settings) -> list[Finding]:
    findings = [Finding(problem.path, "error", problem.error) for problem in catalogue.errors]
    for definition in catalogue.definitions:
        findings += _check(definition)
    skills = Skills(
        settings.project, home=settings.home, user_home=settings.user_home, trusted=settings.trusted
    )
    for skill in skills.all.values():
        findings += _secrets(skill.path, files.read_text(skill.path))
    return findings + [Finding(path, "error", reason) for path, reason in skills.errors]


def check_files(paths: Sequence[str]) -> list[Finding]:
    """For files that may be in no agent folder yet. Nothing that they name is started."""
    findings: list[Finding] = []
    for path in paths:
        try:
            findings += _check(from_text(files.read_text(path), path, "project"))
        except files.UNUSABLE as error:
            findings.append(Finding(path, "error", files.reason(error)))
    return findings


def _check(definition: Definition) -> Iterator[Finding]:
    spec = definition.spec
    where = definition.path or f"[agents.{spec.name}] in settings"
    yield from _secrets(where, files.read_text(where) if definition.path else spec.prompt)
    for warning in definition.warnings:
        yield Finding(where, "warning", warning)


def _secrets(path: str, text: str) -> Iterator[Finding]:
    for line, kind in find_secrets(text):
        yield Finding(path, "error", f"line {line}: a secret seems to be written here ({kind})")
