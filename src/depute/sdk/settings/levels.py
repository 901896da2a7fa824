"""Settings from flags, the environment, the project and the home folder, in that order."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from depute.core.config import Config
from depute.core.errors import UsageError
from depute.core.files import expand_user
from depute.core.grant import Layer
from depute.sdk.settings.above import anchored, folders_above
from depute.sdk.settings.check import checked
from depute.sdk.settings.claude import deny_rules, expanded, mcp_servers
from depute.sdk.settings.file import Table, read_table
from depute.sdk.settings.merge import CEILING_KEYS, merge
from depute.sdk.settings.nesting import bound, find_terms
from depute.sdk.settings.trust import read_consent, workspace_key

VARIABLES = {
    "DEPUTE_MODEL": ("models", "default"),
    "DEPUTE_FAST_MODEL": ("models", "instant"),
    "DEPUTE_MODE": ("permissions", "mode"),
    "DEPUTE_SANDBOX": ("sandbox", "kind"),
    "DEPUTE_MAX_USD": ("limits", "max_usd"),
    "DEPUTE_MAX_TOKENS": ("limits", "max_tokens"),
    "TEMPORAL_ADDRESS": ("remote", "temporal"),
    "TEMPORAL_NAMESPACE": ("remote", "namespace"),
}


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    config: Config
    workspace: Path
    project: Path  # where the project's own files are read: the workspace, or a commit's export
    home: Path
    user_home: Path | None
    env: Mapping[str, str]
    trusted: bool
    ceilings: tuple[Layer, ...]
    warnings: tuple[str, ...]
    guarded: dict[str, Any] = {}  # the project's settings that apply only with trust, by key
    above: tuple[Path, ...] = ()  # the repository's folders around the workspace, outermost first
    commit: str | None = None  # what `config_from` named, which a branch or HEAD may not stay
    nested: bool = False  # another depute's run started this process, and bounds it
    refusal: str | None = None  # why that run leaves no room for an agent

    @property
    def workspace_key(self) -> str:
        return workspace_key(self.workspace)

    def __repr__(self) -> str:
        return f"Settings({self.workspace})"  # the environment holds keys


def load_settings(
    workspace: str | os.PathLike[str],
    *,
    overrides: Table | None = None,
    env: Mapping[str, str] | None = None,
    home: Path | None = None,
    config_from: str | None = None,
) -> Settings:
    """`overrides` are flags, shaped like config.toml.

    With `env` given, nothing comes from this process's environment or home folder.
    """
    home, user_home = find_homes(env, home)
    terms = find_terms(env)
    env = dict(os.environ if env is None else env)
    root = project = Path(os.path.realpath(workspace))
    if not root.is_dir():
        raise UsageError(f"The workspace {workspace} is not a folder.")
    commit = None
    if config_from is not None:
        from depute.sdk.settings.commit import export_commit

        project, commit = export_commit(root, config_from, home, env)

    warnings: list[str] = []
    claude = env.get("CLAUDE_CONFIG_DIR") or (f"{user_home}/.claude" if user_home else None)
    personal = _read_level(str(home), claude, warnings)
    shared = _read_project(project, home, warnings)
    above = () if commit else folders_above(root, user_home)
    for folder in above:
        level = _read_level(f"{folder}/.depute", f"{folder}/.claude", warnings)
        if denied := [
            anchored(rule, folder) for rule in level.get("permissions", {}).get("deny", ())
        ]:
            shared = merge(shared, {"permissions": {"deny": denied}})
    flags = checked(_given(msgspec.to_builtins(overrides or {}, enc_hook=str)), "options", warnings)
    given = merge(_from_variables(env), flags)

    consent = read_consent(home, root)
    safe: Table = {}
    guarded: Table = {}
    ignored: Table = {}
    if shared:
        from depute.sdk.settings.untrusted import split_by_trust

        # What trust covers must not depend on flags, or it would lapse from run to run.
        guarded = split_by_trust(shared, personal)[1]
        chosen = merge(personal, {"models": given.get("models", {})})
        safe, ignored = split_by_trust(shared, chosen)
    trusted = config_from is not None
    if not trusted and consent.trusted is not None:
        from depute.sdk.settings.powers import changed_powers, closed_guards

        changed = changed_powers(project, guarded, consent.trusted)
        if not (trusted := not changed):
            safe["hooks"] = closed_guards(project, guarded, consent.trusted)
            warnings.append(
                _trust_warning("This project's trust has lapsed, for a change to", changed)
            )
    if not trusted and ignored:
        warnings.append(_trust_warning("Ignored until you trust this project", list(ignored)))

    levels = {
        "your settings": personal,
        "the project's settings": shared if trusted else safe,
        "this session's options": given,
    }
    merged: Table = {"permissions": {"allow": consent.allow}} if consent.allow else {}
    for level in levels.values():
        merged = merge(merged, level)
    _resolve_folders(merged, root, user_home)
    _resolve_servers(merged, env, warnings)
    settings = Settings(
        config=msgspec.convert(merged, Config) if merged else Config(),
        workspace=root,
        project=project,
        home=home,
        user_home=user_home,
        env=env,
        trusted=trusted,
        ceilings=tuple(filter(None, (_ceiling(*level) for level in levels.items()))),
        warnings=tuple(dict.fromkeys(warnings)),
        guarded=guarded,
        above=above,
        commit=commit,
    )
    return bound(settings, terms) if terms else settings


def find_homes(
    env: Mapping[str, str] | None = None, home: Path | None = None
) -> tuple[Path, Path | None]:
    """depute's own folder, and the user's home folder if it is known."""
    user = os.path.expanduser("~") if env is None else env.get("HOME", "")
    user_home = Path(user) if os.path.isabs(user) else None
    named = home or (os.environ if env is None else env).get("DEPUTE_HOME") or "~/.depute"
    if (folder := expand_user(str(named), user_home)) is None:
        raise UsageError("depute needs a folder for its journal: set DEPUTE_HOME, or pass `home`.")
    return Path(os.path.realpath(folder)), user_home


def _read_level(folder: str | None, claude: str | None, warnings: list[str]) -> Table:
    path = f"{folder}/config.toml"
    level = checked(read_table(path), path, warnings) if folder else {}
    if denied := claude and deny_rules(claude, warnings):
        return merge(level, {"permissions": {"deny": denied}})
    return level


def _read_project(project: Path, home: Path, warnings: list[str]) -> Table:
    folder = f"{project}/.depute"
    is_home = folder == str(home)  # depute was started in the user's home folder
    level = _read_level(None if is_home else folder, f"{project}/.claude", warnings)
    servers = mcp_servers(f"{project}/.mcp.json", warnings)
    return merge({"mcp": servers}, level) if servers else level


def _given(table: Table) -> Table:
    """Without the options that were left out."""
    return {
        key: _given(value) if isinstance(value, dict) else value
        for key, value in table.items()
        if value is not None
    }


def _from_variables(env: Mapping[str, str]) -> Table:
    level: Table = {}
    for name, (section, key) in VARIABLES.items():
        if text := env.get(name, "").strip():
            value: object = text
            if section == "limits" and text.replace(".", "", 1).isdecimal():
                value = float(text) if "." in text else int(text)
            level = merge(level, checked({section: {key: value}}, name, []))
    return level


def _trust_warning(cause: str, names: list[str]) -> str:
    listed = ", ".join(names[:8]) + (f" and {len(names) - 8} more" if names[8:] else "")
    return f"{cause}: {listed}. Review with `depute trust`."


def _ceiling(origin: str, level: Table) -> Layer | None:
    ceiling = level.get("workspace", {})
    lists: Table = {key: tuple(ceiling[key]) for key in CEILING_KEYS if key in ceiling}
    deny = tuple(level.get("permissions", {}).get("deny", ()))
    if not lists and not deny:
        return None
    return Layer(f"the workspace ceiling in {origin}" if lists else origin, deny=deny, **lists)


def _resolve_folders(merged: Table, root: Path, user_home: Path | None) -> None:
    lists = ("permissions", "add_dirs"), ("sandbox", "writable"), ("sandbox", "readable")
    for section, key in lists:
        if paths := merged.get(section, {}).get(key):
            known = filter(None, (expand_user(path, user_home) for path in paths))
            whole = [os.path.normpath(root / path) for path in known]
            merged[section] = merged[section] | {key: whole}


def _resolve_servers(merged: Table, env: Mapping[str, str], warnings: list[str]) -> None:
    for name, server in merged.pop("mcp", {}).items():
        enabled = server.get("enabled", True)
        try:
            if "command" in server or "url" in server:
                merged.setdefault("mcp", {})[name] = expanded(server, env) if enabled else server
            elif enabled:
                warnings.append(f"mcp.{name} has no command or url, and is left out.")
        except KeyError as unset:
            warnings.append(f"mcp.{name} is left out, since {unset.args[0]} is not set.")
