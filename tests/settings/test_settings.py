import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.command import command

from depute import Session
from depute.core.agent import Hook
from depute.core.config import Config
from depute.core.errors import UsageError
from depute.sdk.settings.file import update_settings
from depute.sdk.settings.levels import load_settings

OWN, PROJECT = "~/.depute/config.toml", ".depute/config.toml"


def test_flags_beat_the_environment_the_project_and_the_home_folder(project, write, monkeypatch):
    def model(**options):
        return load_settings(project, **options).config.models.default

    assert load_settings(project).config == Config()
    write(OWN, '[models]\ndefault = "openai/home"\nhigh = "openai/big"')
    assert model() == "openai/home"
    write(PROJECT, '[models]\ndefault = "openai/project"')
    assert model() == "openai/project"
    monkeypatch.setenv("DEPUTE_MODEL", "openai/env")
    assert model() == model(overrides={"models": {"default": None}}) == "openai/env"
    assert model(overrides={"models": {"default": "openai/flag"}}) == "openai/flag"
    assert load_settings(project).config.models.high == "openai/big"


def test_deny_rules_and_ceilings_add_up(project, write):
    def claude(rule):
        return json.dumps({"permissions": {"deny": [rule], "allow": ["Bash"]}, "other": 1})

    write(OWN, '[workspace]\ntools = ["Read", "Bash"]\n[sources.ci]\ntools = ["Read", "Bash"]')
    write(PROJECT, '[workspace]\ntools = ["Edit"]\n[sources.ci]\ntools = ["Edit", "Bash(ls)"]')
    write("~/.claude/settings.json", claude("Read(a)"))
    write(".claude/settings.json", claude("Read(b)"))
    write(".claude/settings.local.json", claude("Read(c)"))
    settings = load_settings(project, overrides={"permissions": {"deny": ["Read(d)"]}})
    assert [(layer.tools, layer.deny) for layer in settings.ceilings] == [
        (("Read", "Bash"), ("Read(a)",)),
        (("Edit",), ("Read(b)", "Read(c)")),
        (None, ("Read(d)",)),
    ]
    assert settings.config.sources["ci"].tools == ("Bash(ls)",)
    assert settings.config.permissions.allow == settings.warnings == ()


def test_a_given_environment_shuts_out_the_hosts(project, write, tmp_path, monkeypatch):
    write(OWN, "[limits]\nmax_usd = 1")
    write("~/.claude/settings.json", '{"permissions": {"deny": ["Read"]}}')
    monkeypatch.setenv("DEPUTE_MODEL", "openai/host")
    settings = load_settings(project, env={"KEY": "sk-secret"}, home=tmp_path / "tenant")
    assert (settings.config, settings.ceilings, settings.user_home) == (Config(), (), None)
    assert "sk-secret" not in repr(settings)
    with pytest.raises(UsageError, match="DEPUTE_HOME"):
        load_settings(project, env={})


def test_the_home_folder_is_no_untrusted_project(home, write):
    write(OWN, '[permissions]\nmode = "edit"\n[sandbox]\nwritable = ["~/cache", "out"]')
    settings = load_settings(home)
    assert not settings.warnings
    assert settings.config.sandbox.writable == (f"{home}/cache", f"{settings.workspace}/out")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[limits]\nmax_ussd = 1", "limits.max_ussd is not a setting. Did you mean max_usd?"),
        ("[Limits]", "Did you mean limits?"),
        ("max_usd = 1", "belongs under [limits]"),
        ("[limits]\nmax_parallel = 0", "max_parallel must be a whole number from 1 up, not 0"),
        ("[limits]\nmax_usd = nan", "limits.max_usd must be a number"),
        ("[limits]\nmax_usd = -1", "limits.max_usd must be a number"),
        ('[limits]\nmax_usd = "5"', 'not "5"'),
        ('[permissions]\nmode = "Edit"', "Did you mean edit?"),
        ('[permissions]\ndeny = "Bash"', "permissions.deny must be a list"),
        ('[permissions]\ndeny = ["Bash(rm"]', "permissions.deny: The rule"),
        ('[providers.mine]\napi = "chat"', "providers.mine.base_url is missing"),
        ('[providers.mine]\nbase_url = "host:80"', "providers.mine.base_url must start with"),
        ('[providers.a]\nbase_url = "http://h"\napi_key_env = "sk-secret"', "not hold a key"),
        ("[models]\nhigh = { modle = 'a/b' }", "models.high.modle is not a setting"),
        ("[mcp.a]\nargs = [1]", "each item of mcp.a.args must be text"),
        ('[[hooks.PreToolUse]]\nmatcher = "("\ncommand = "x"', "not a regular expression"),
        ("[limits]\nmax_usd = ", "not valid TOML"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("[limits]".encode("utf-16"), "not UTF-8"),
        ("#" * 2**21, "at most 1 MiB"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_wrong_setting_is_one_line_that_names_the_file(project, write, text, message):
    path = write(PROJECT, text)
    with pytest.raises(UsageError) as raised:
        load_settings(project)
    line = str(raised.value)
    assert message in line and str(path) in line
    assert "\n" not in line and "sk-secret" not in line


def test_other_sources_of_a_fault_are_named(project, write, monkeypatch):
    monkeypatch.setenv("DEPUTE_MAX_USD", "lots")
    with pytest.raises(UsageError, match=r"DEPUTE_MAX_USD: limits\.max_usd"):
        load_settings(project)
    monkeypatch.setenv("DEPUTE_MAX_USD", " 2.5 ")
    assert load_settings(project).config.limits.max_usd == 2.5
    path = write(".claude/settings.json", '{"permissions": {"deny": ["Bash"],}}')
    with pytest.raises(UsageError, match=r"settings\.json is not valid JSON"):
        load_settings(project)
    path.unlink()
    os.mkfifo(path)
    with pytest.raises(UsageError, match="ordinary file"):
        load_settings(project)


def test_hooks_in_claude_codes_spelling(project, write):
    text = """
        [[hooks.PreToolUse]]
        matcher = "Bash"
        hooks = [{ type = "command", command = "check", timeout = 5 }]
        [[hooks.Stop]]
        command = "last"
        [[hooks.Notification]]
        command = "ring"
    """
    write(OWN, "\ufeff" + text.replace("\n", "\r\n"))
    settings = load_settings(project)
    assert settings.config.hooks == (Hook("PreToolUse", "check", "Bash", 5), Hook("Stop", "last"))
    assert "hooks.Notification is not applied" in settings.warnings[0]


async def test_mcp_json_with_variables(project, write, monkeypatch, capsys):
    servers = {
        "web": {"type": "http", "url": "${URL:-http://h}/mcp", "headers": {"A": "Bearer ${T}"}},
        "unset": {"command": "run", "args": ["${NOT_SET}"]},
        "broken": {"command": 7},
    }
    write(".mcp.json", json.dumps({"mcpServers": servers}))
    monkeypatch.setenv("T", "token-value")
    assert load_settings(project).config.mcp == {}
    assert "token-value" not in (await command(capsys, "trust", "-C", project, "--yes"))[1]
    settings = load_settings(project)
    (server,) = settings.config.mcp.values()
    assert (server.url, server.headers) == ("http://h/mcp", {"A": "Bearer token-value"})
    assert "mcp.broken.command" in settings.warnings[0] and "NOT_SET" in settings.warnings[1]


def test_an_update_keeps_comments_and_never_breaks_the_file(write):
    path = write(OWN, '# mine\r\n[models]\r\ndefault = "a/b"  # why\r\nhigh = "a/c"\r\n')
    update_settings(path, {"models": {"default": "a/d", "high": None}, "web": {"searxng": None}})
    assert path.read_bytes() == b'# mine\r\n[models]\r\ndefault = "a/d"  # why\r\n'
    with pytest.raises(UsageError, match="max_parallel"):
        update_settings(path, {"limits": {"max_parallel": 0}})
    assert b"limits" not in path.read_bytes()


def test_updates_at_the_same_time_all_land(project, home):
    def add(number):
        update_settings(home / ".depute/config.toml", {"agents": {f"a {number}": {"skills": ()}}})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(12)))
    assert len(load_settings(project).config.agents) == 12


def commit_all(project, need):
    git = need("git", "apt install git"), "-c", "user.name=Test", "-c", "user.email=t@example.com"
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Change"]):
        subprocess.run([*git, *arguments], cwd=project, check=True)


def test_config_from_ignores_the_working_tree(project, write, need):
    write(f"app/{PROJECT}", '[permissions]\nallow = ["Bash(ls)"]')
    write("app/.claude/agents/reviewer.md", "strict")
    write("app/lib/AGENTS.md", "rules")
    write("skills/tidy/SKILL.md", "tidy")
    write(".gitattributes", "* export-ignore\n")
    (project / "app/.claude/skills").symlink_to("../../skills")
    (project / "app/CLAUDE.md").symlink_to("lib/AGENTS.md")
    (project / "app/AGENTS.md").symlink_to(write("~/private.md", "private"))
    commit_all(project, need)
    write(f"app/{PROJECT}", "broken")
    write("app/.claude/agents/reviewer.md", "lenient")
    write("app/.claude/agents/new.md", "new")
    for _ in ("exported", "reused"):
        settings = load_settings(project / "app", config_from="HEAD")
        assert settings.config.permissions.allow == ("Bash(ls)",)
        root = settings.project
        assert {str(path.relative_to(root)): path.read_text() for path in root.rglob("*.md")} == {
            ".claude/agents/reviewer.md": "strict",
            ".claude/skills/tidy/SKILL.md": "tidy",
            "lib/AGENTS.md": "rules",
            "CLAUDE.md": "rules",
        }
    for ref in ("missing", "--all", ""):
        with pytest.raises(UsageError, match="cannot read that commit"):
            load_settings(project, config_from=ref)


async def test_doctor_names_each_fault_with_its_fix(project, write, monkeypatch, capsys):
    async def doctor(*options):
        status, output = await command(capsys, "doctor", "-C", project, "--json", *options)
        return status, {check["part"]: check for check in json.loads(output)["checks"]}

    monkeypatch.setenv("PATH", str(project))
    status, checks = await doctor("--model", "anthropic/claude")
    assert status == 1 and "ANTHROPIC_API_KEY" in checks["model"]["detail"]
    assert "install git" in checks["git"]["fix"]
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-not-a-real-key")
    status, checks = await doctor("--sandbox", "external")
    assert status == 0 and checks["model"]["status"] == checks["sandbox"]["status"] == "ok"
    write(PROJECT, "[limit]")
    status, checks = await doctor()
    assert status == 2 and "Did you mean limits?" in checks["settings"]["detail"]


async def test_a_session_keeps_the_commit_that_config_from_named(project, write, need):
    script = """
        [[conversation]]
        system = "Be strict"
        reply = [{ text = "strict", repeat = "forever" }]
    """
    model = f"script/{write('~/script.toml', script)}"
    write("AGENTS.md", "Be strict")
    commit_all(project, need)
    write("AGENTS.md", "Be lenient")
    async with Session(project, model=model, config_from="HEAD") as session:
        assert (await session.run("Review")).text == "strict"
    commit_all(project, need)
    async with Session(project, model=model, session=session.id) as again:
        assert (again.settings.project / "AGENTS.md").read_text() == "Be strict"
