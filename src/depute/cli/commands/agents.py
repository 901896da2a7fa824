"""`depute agents`: list, create and manage subagents."""

import argparse
import sys
from typing import Any

import msgspec

from depute.agents import files
from depute.agents.definition import Definition
from depute.cli import agents_wizard as wizard
from depute.cli.confirm import add_yes, confirmed
from depute.cli.options import add_workspace
from depute.cli.width import output_width
from depute.core.agent import name_key
from depute.core.errors import UsageError
from depute.core.text import count, one_line, printable
from depute.sdk.agents import reports
from depute.sdk.agents.choices import ACCESS
from depute.sdk.agents.manager import AgentManager, Stored, find_agent

_FIELD_FLAGS = {
    "name": "its name",
    "description": "when a parent should use it",
    "prompt": "its instructions",
    "tools": "such as Read,Grep,Bash",
    "model": "a tier (instant, default, high, max), inherit, or provider/name",
    "effort": "how hard its model thinks",
    "skills": "the skills that it may load",
    "mcp-servers": "the MCP servers that it may use",
    "max-turns": "its limit of turns",
}


def configure(parser: argparse.ArgumentParser) -> None:
    add_workspace(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.set_defaults(action=_list)
    actions = parser.add_subparsers(metavar="ACTION")

    def add(action: Any, about: str, name: str | None = "NAME") -> argparse.ArgumentParser:
        command = actions.add_parser(action.__name__[1:], help=about, description=about)
        command.set_defaults(action=action)
        # Suppressed, or a default here would undo the same option given before the action.
        unset = argparse.SUPPRESS
        command.add_argument("-C", dest="workspace", metavar="DIR", default=unset, help="workspace")
        command.add_argument("--json", action="store_true", default=unset, help="print JSON")
        if name:
            command.add_argument("agent", metavar=name)
        return command

    add(_list, "List the agents, in the order that a parent sees them", None)
    add(_show, "Show one agent's definition")
    new = add(_new, "Create an agent, from flags or by answering questions", None)
    new.add_argument("agent", metavar="NAME", nargs="?")
    _add_fields(new)
    new.add_argument("--scope", choices=("project", "user"), help="where to save (project)")
    new.add_argument("--shadow", action="store_true", help="let it take a built-in's name")
    edit = add(_edit, "Change an agent, from flags or in $EDITOR")
    _add_fields(edit)
    edit.add_argument("--unset", action="append", default=[], metavar="FIELD", help="remove one")
    edit.add_argument("--if-version", metavar="V", help="fail if `show --json` no longer gives V")
    add(_enable, "Offer an agent again")
    add(_disable, "Stop offering an agent, without deleting it")
    move = add(_move, "Change an agent's place in the order, or where it is saved")
    move.add_argument("where", metavar="WHERE", help="up, down, first, last, N, project or user")
    add_yes(add(_delete, "Delete an agent"))
    check = add(_check, "Report broken definitions, and secrets in them", None)
    check.add_argument("paths", metavar="FILE", nargs="*", help="check only these")
    check.add_argument("--strict", action="store_true", help="fail on warnings too")


def _add_fields(parser: argparse.ArgumentParser) -> None:
    for flag, about in _FIELD_FLAGS.items():
        parser.add_argument(f"--{flag}", help=about)
    parser.add_argument("--prompt-file", metavar="FILE", help="read the instructions from a file")
    parser.add_argument("--access", choices=ACCESS, help="a usual set of tools")
    parser.add_argument(
        "--set", action="append", default=[], metavar="FIELD=VALUE", help="any other field"
    )


async def main(args: argparse.Namespace) -> int:
    return args.action(AgentManager(args.workspace), args) or 0


def _list(manager: AgentManager, args: argparse.Namespace) -> None:
    catalogue = manager.catalogue()
    if args.json:
        return _print_json(reports.listing(catalogue))
    from rich.cells import cell_len, set_cell_size

    rows = [("NAME", "FROM", "MODEL", "DESCRIPTION")]
    for item in catalogue.definitions:
        name = one_line(item.spec.name, 36) + (" !" if item.warnings else "")
        about = ("" if item.enabled else "(disabled) ") + item.spec.description
        rows.append((name, item.scope, one_line(item.spec.model or "inherit", 20), about))
    widths = [max(cell_len(row[column]) for row in rows) for column in range(3)]
    room = max(output_width() - sum(widths) - 7, 30)
    for *cells, about in rows:
        print(*map(set_cell_size, cells, widths), one_line(about, room), sep="  ")
    for problem in catalogue.errors:
        _note(f"Not loaded: {problem.path}: {problem.error}")
    if warned := sum(bool(item.warnings) for item in catalogue.definitions):
        _note(f"! {count(warned, 'agent')} with warnings; see `depute agents check`.")
    return None


def _show(manager: AgentManager, args: argparse.Namespace) -> None:
    stored = manager.get(args.agent)
    if args.json:
        return _print_json(_detail(stored))
    definition = stored.definition
    fields = msgspec.to_builtins(definition.spec)
    prompt = fields.pop("prompt", "")
    fields |= {"from": definition.path or definition.scope, "enabled": definition.enabled}
    fields.pop("builtin", None)
    for key, value in fields.items():
        if isinstance(value, list | tuple):
            value = ", ".join(map(str, value)) or "none"
        print(printable(f"{key}: {str(value).lower() if isinstance(value, bool) else value}"))
    print(f"\n{printable(prompt)}")
    return _warn(definition)


def _new(manager: AgentManager, args: argparse.Namespace) -> None:
    fields = ({"name": args.agent} if args.agent else {}) | _fields(args)
    place = args.scope
    if missing := [key for key in ("name", "description", "prompt") if key not in fields]:
        if not sys.stdin.isatty():
            flags = ", ".join(f"--{key}" for key in missing)
            raise UsageError(f"A new agent needs {flags}. In a terminal, depute asks for them.")
        fields, place = wizard.interview(manager, fields, place, args.shadow)
    _done("Created", manager.create(fields, place or "project", shadow=args.shadow), args)


def _edit(manager: AgentManager, args: argparse.Namespace) -> None:
    if changes := dict.fromkeys(args.unset) | _fields(args):
        _done("Changed", manager.update(args.agent, changes, args.if_version), args)
    elif stored := wizard.edit_in_editor(manager, args.agent):
        _done("Changed", stored, args)
    else:
        _note("Nothing was changed.")


def _enable(manager: AgentManager, args: argparse.Namespace) -> None:
    _done("Enabled", manager.enable(args.agent), args)


def _disable(manager: AgentManager, args: argparse.Namespace) -> None:
    _done("Disabled", manager.disable(args.agent), args)


def _move(manager: AgentManager, args: argparse.Namespace) -> None:
    if args.where in ("project", "user"):
        return _done("Moved", manager.relocate(args.agent, args.where), args)
    catalogue = manager.catalogue()
    name = find_agent(catalogue, args.agent).spec.name
    keys = [name_key(item.spec.name) for item in catalogue.definitions]
    at, end = keys.index(name_key(name)), len(keys) - 1
    places = {"up": at - 1, "down": at + 1, "first": 0, "top": 0, "last": end, "bottom": end}
    position = int(args.where[:9]) - 1 if args.where.isdecimal() else places.get(args.where)
    if position is None:
        raise UsageError("Move it up, down, first, last, to a number, or to project or user.")
    order = manager.move(args.agent, position)
    if args.json:
        return _print_json({"order": order})
    print(printable(f"{name} is now number {min(max(position, 0), end) + 1} of {len(order)}."))
    return None


def _delete(manager: AgentManager, args: argparse.Namespace) -> int:
    stored = manager.get(args.agent)
    name, where = stored.definition.spec.name, stored.definition.path or "settings"
    if not stored.definition.spec.builtin and not confirmed(
        args, printable(f"Delete {name} ({where})?")
    ):
        return 1
    manager.delete(args.agent, stored.version)
    if args.json:
        _print_json({"deleted": name, "path": stored.definition.path})
    else:
        print(printable(f"Deleted {name} ({where})."))
    return 0


def _check(manager: AgentManager, args: argparse.Namespace) -> int:
    if args.paths:
        checked, findings = len(args.paths), reports.check_files(args.paths)
    else:
        catalogue = manager.catalogue()
        checked = len(catalogue.definitions) + len(catalogue.errors)
        findings = reports.check_catalogue(catalogue, manager.settings)
    errors = sum(finding.level == "error" for finding in findings)
    failed = bool(findings if args.strict else errors)
    if args.json:
        _print_json({"ok": not failed, "findings": findings})
    else:
        for finding in findings:
            path = finding.path.removeprefix(f"{manager.settings.workspace}/")
            print(printable(f"{path}: {finding.level}: {finding.message}"))
        totals = f"{count(errors, 'error')}, {count(len(findings) - errors, 'warning')}"
        print(f"Checked {count(checked, 'agent')}: {totals}.")
    return int(failed)


def _fields(args: argparse.Namespace) -> dict[str, Any]:
    fields: dict[str, Any] = dict(ACCESS[args.access][1]) if args.access else {}
    given = [(flag, getattr(args, flag.replace("-", "_"))) for flag in _FIELD_FLAGS]
    for pair in args.set:
        key, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"--set takes FIELD=VALUE, not {one_line(pair)!r}.")
        given.append((key.strip(), value))
    for key, value in given:
        if value is not None:
            first, *rest = key.split("-")
            fields[first + "".join(map(str.title, rest))] = _typed(key, value)
    if args.prompt_file:
        try:
            fields["prompt"] = files.read_text(args.prompt_file)
        except files.UNUSABLE as error:
            raise UsageError(f"Cannot read {args.prompt_file}: {files.reason(error)}") from None
    return fields


def _typed(key: str, value: str) -> Any:
    if key in ("name", "description", "prompt", "check"):
        return value
    try:
        return msgspec.json.decode(value or "[]")
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return value


def _detail(stored: Stored) -> dict[str, Any]:
    spec = stored.definition.spec
    more = {"prompt": spec.prompt, "spec": spec, "version": stored.version}
    return reports.summary(stored.definition) | more


def _done(verb: str, stored: Stored, args: argparse.Namespace) -> None:
    definition = stored.definition
    if args.json:
        return _print_json(_detail(stored))
    print(printable(f"{verb} {definition.spec.name} ({definition.path or 'in settings'})."))
    return _warn(definition)


def _warn(definition: Definition) -> None:
    for warning in definition.warnings:
        _note(f"Warning: {warning}")


def _note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def _print_json(value: Any) -> None:
    import json

    print(json.dumps(value, default=msgspec.to_builtins))
