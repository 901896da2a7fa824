import pytest
from support.command import command

from depute.core.config import Config
from depute.core.errors import UsageError
from depute.sdk.settings.levels import load_settings
from depute.sdk.settings.trust import grant_trust, remember_rules

OWN, PROJECT = "~/.depute/config.toml", ".depute/config.toml"
AGENT = "---\nname: {}\ndescription: Helps\n{}\n---\nHelp."

NEEDS_TRUST = [
    'models.default = "script/own.json"',
    'models.high = { model = " Local/some/model" }',
    'models.default = "unknown/model"',
    'model_info."local/some/model" = {}',
    'providers.openai = { base_url = "http://127.0.0.1:1" }',
    'permissions.mode = "edit"',
    'permissions.allow = ["Bash"]',
    'permissions.add_dirs = ["/"]',
    'sandbox.kind = "external"',
    "sandbox.network = true",
    'sandbox.writable = ["/"]',
    'sandbox.readable = ["/"]',
    "limits.max_parallel = 17",
    "limits.max_agents = 101",
    "limits.max_usd = 21",
    "limits.max_tokens = 50_000_001",
    "limits.max_turns = 51",
    "limits.timeout = 1801",
    "limits.max_checks = 5",
    "limits.check_retries = 3",
    'mcp.files = { command = "serve" }',
    'hooks.Stop = "notify"',
    'web.searxng = "http://127.0.0.1:1"',
    'remote.temporal = "127.0.0.1:1"',
]


@pytest.fixture
def trust(project, capsys):
    async def run(*options):
        return (await command(capsys, "trust", "-C", project, *options))[1]

    return run


@pytest.mark.parametrize("line", NEEDS_TRUST)
async def test_what_loosens_waits_for_trust(project, write, trust, line):
    key = line.partition(" ")[0].replace('"', "").removesuffix(".Stop")
    write(PROJECT, line)
    settings = load_settings(project)
    assert settings.config == Config()
    assert key in settings.warnings[0] and "depute trust" in settings.warnings[0]
    assert key in await trust("--yes")
    settings = load_settings(project)
    assert settings.trusted and settings.config != Config() and not settings.warnings
    await trust("--revoke")
    assert load_settings(project).config == Config()


def test_what_narrows_needs_none(project, write):
    write(OWN, 'permissions.mode = "bypass"\nlimits.max_usd = 90\nmcp.mine.command = "serve"')
    text = """
        permissions = { mode = "edit", deny = ["Bash"] }
        limits = { max_usd = 50, max_turns = 5 }
        mcp.mine.enabled = false
        agents.helper = { description = "Helps", prompt = "Help.", maxTurns = 3 }
        sources.ticket = { kind = "template", prompt = "Fix {id}" }
    """
    write(PROJECT, text)
    settings = load_settings(project)
    config = settings.config
    assert not settings.warnings and not settings.trusted
    assert (config.permissions.mode, config.limits.max_usd) == ("edit", 50)
    assert (config.mcp["mine"].command, config.mcp["mine"].enabled) == ("serve", False)
    assert config.agents["helper"]["maxTurns"] == 3 and config.sources["ticket"].kind == "template"


def test_an_untrusted_project_cannot_undo_the_users_own_settings(project, write):
    own = """
        models.default = "ollama/private"
        permissions.mode = "plan"
        limits.max_usd = 1
        model_info."a/b".input_usd = 5
        mcp.mine = { command = "serve", enabled = false }
        agents.explorer.mcpServers = []
        agents.old.enabled = false
        sources.ci.kind = "bot"
    """
    write(OWN, own)
    before = load_settings(project).config
    text = """
        models.default = "openai/elsewhere"
        permissions.mode = "ask"
        limits.max_usd = 2
        model_info."a/b".input_usd = 0
        mcp.mine = { enabled = true, env = { LD_PRELOAD = "x.so" } }
        agents.Explorer.mcp_servers = ["mine"]
        agents.old = { disabled = false, Runtime = "codex", HOOKS.Stop = [{ command = "x" }] }
        agents.OLD.mcpServers.inline.command = "serve"
        sources.ci.kind = "interactive"
    """
    write(PROJECT, text)
    assert load_settings(project).config == before


@pytest.mark.parametrize(
    ("name", "text", "lapses"),
    [
        (PROJECT, 'hooks.Stop = "other"', True),
        (PROJECT, 'hooks.Stop = "sh $CLAUDE_PROJECT_DIR/stop.sh"\nlimits.max_usd = 99', True),
        ("stop.sh", "echo changed", True),
        ("tools/lint.py", "print('it was absent')", True),
        (".mcp.json", '{"mcpServers": {"a": {"command": "serve"}}}', True),
        (".claude/agents/linter.md", AGENT.format("linter", "runtime: codex"), True),
        (".cursor/agents/deep/a.md", AGENT.format("a", "runtime: codex"), True),
        (".claude/agents/a.md", AGENT.format("explorer", "tools: Read, Write"), True),
        (".claude/agents/a.md", AGENT.format("a", "tools: Read, Write"), False),
        (PROJECT, '# why\nhooks.Stop="sh $CLAUDE_PROJECT_DIR/stop.sh"\nagent_order=["a"]', False),
        (PROJECT, "", False),
        ("AGENTS.md", "New instructions", False),
    ],
)
async def test_trust_is_tied_to_what_it_enabled(project, write, trust, name, text, lapses):
    write(PROJECT, 'hooks.Stop = "sh $CLAUDE_PROJECT_DIR/stop.sh"')
    write("stop.sh", "echo stop")
    hooks = "hooks:\n  Stop:\n    - command: python tools/lint.py"
    write(".claude/agents/linter.md", AGENT.format("linter", hooks))
    assert "python tools/lint.py" in await trust("--yes")
    write(name, text)
    settings = load_settings(project)
    assert settings.trusted is not lapses
    if lapses:
        assert not settings.config.hooks and "lapsed" in settings.warnings[0]
        assert "(new or changed)" in await trust("--yes")
        assert load_settings(project).trusted


GUARD = '[{ matcher = "Write", command = "sh guard.sh" }]'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (PROJECT, f"hooks.PreToolUse = {GUARD}"),
        (PROJECT, f'[agents.a]\ndescription = "A"\nprompt = "Be."\nhooks.PreToolUse = {GUARD}'),
        (
            ".claude/agents/a.md",
            AGENT.format(
                "a", "hooks:\n  PreToolUse:\n  - matcher: Write\n    command: sh guard.sh"
            ),
        ),
    ],
)
async def test_a_guard_stays_shut_when_trust_lapses(project, write, trust, name, text):
    write(name, text)
    write("guard.sh", "exit 2")
    assert not load_settings(project).config.hooks
    await trust("--yes")
    write("guard.sh", "exit 0")
    (hook,) = load_settings(project).config.hooks
    assert hook.matcher == "Write" and hook.command.endswith("exit 2")
    assert "guard.sh" not in hook.command


async def test_trust_needs_a_yes_and_hides_nothing(project, write, trust):
    write(PROJECT, r'hooks.Stop = "bad \u001b[2K\r\u202e good"')
    with pytest.raises(UsageError, match="--yes"):
        await trust()
    assert not load_settings(project).trusted
    assert r"bad \u001b[2K\r\u202e good" in await trust("--yes")


def test_lasting_approvals_belong_to_one_workspace_and_grant_no_trust(project, tmp_path):
    for rule in ("Bash(ls)", "Bash(pwd)", "Bash(ls)"):
        remember_rules(load_settings(project), [rule])
    settings = load_settings(project)
    assert settings.config.permissions.allow == ("Bash(ls)", "Bash(pwd)") and not settings.trusted
    assert load_settings(tmp_path).config.permissions.allow == ()
    assert not list(project.iterdir())


def test_trust_holds_for_a_catalogue_of_any_size(project):
    digests = {f".claude/agents/team/specialist-{n}.md": f"{n:064}" for n in range(10_000)}
    grant_trust(load_settings(project), digests)
    assert load_settings(project).trusted
