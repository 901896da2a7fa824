import tomllib

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from depute.agents.definition import from_text
from depute.agents.front_matter import Malformed, _block_map
from depute.agents.toml_file import parse_toml
from depute.agents.writing import BLANK, with_changes
from depute.core.agent import Hook


def read(front, trusted=True, path="a.md"):
    return from_text(f"---\n{front}\n---\nBody\n", path, "project", trusted)


@pytest.mark.parametrize(
    "tools",
    [
        "tools: Read, Grep",
        "tools: Read Grep  # no more",
        "Tools:read,grep,",
        "tools: [Read, 'Grep']",
        'tools: "Read, Grep"',
        "tools:\n- Read\n- Grep",
        "tools:\n\t- Read\n\t- Grep",
        "tools:\n  # why\n  - Read\n\n  - Grep",
        "tools: [\n  Read,\n  Grep,\n]",
        "tools: Read,\n  Grep",
        "tools：Read，Grep",
        "tools:\xa0[Read,\xa0Grep]",
        "allowed-tools: Read File, Search Files",
        "tools: [read_file, search_file_content]",
        "tools: ['read/readFile', 'search/textSearch', 'vscode/runCommand']",
        "tools: {read: true, grep: yes, bash: false}",
    ],
)
def test_spellings_of_one_list(tools):
    assert read(f"description: Use it: now\n{tools}").spec.tools == ("Read", "Grep")


@pytest.mark.parametrize(
    ("front", "tools"),
    [
        ("model: haiku", None),
        ("tools: *", None),
        ("tools: [*]", None),
        ("tools: []", ()),
        ("tools: think, Some Docs", ("think", "Some_Docs")),
        ("tools:", ()),
        ("tools: null", ()),
        ("tools: {read: maybe}", ()),
        ("tools:\n  - a: b", ()),
        ("tools: Glob Files, Write File, Web Fetch", ("Glob", "Write", "WebFetch")),
        ("tools: Bash(git add, git diff:*), LS", ("Bash(git add, git diff:*)", "Glob")),
        ("tools: Bash\npermission: {'*': deny, bash: {'git diff': allow}}", ("Bash(git diff)",)),
        ("permission: {'*': deny, read: allow, glob: ask, edit: deny}", ("Read", "Glob")),
        ("tools: [read_file, mcp_github_*]", ("Read", "mcp__github__*")),
        ("tools: Task(a, b)", ("Agent(a)", "Agent(b)")),
        ("tools: github/*, jira/find", ("mcp__github__*", "mcp__jira__find")),
        ("tools: edit, execute", ("Edit", "Write", "Bash")),
        ("tools: {write: true}", ("Read", "Grep", "Glob", "Write")),
        ("tools: Bash\npermission:\n  bash: {'*': deny, 'ls *': allow}", ("Bash(ls *)",)),
    ],
)
def test_tool_lists(front, tools):
    assert read(front).spec.tools == tools


def test_unindented_dialogue_keeps_the_description_and_the_tools():
    spec = read(
        "description: Use me. Examples:\n<example>\nContext: a bug\nuser: 'help'\nmodel: x\n"
        "</example>\nassistant: sure\nNote: see\nhttps://example.com\ntools: Read\nmodel: opus"
    ).spec
    assert spec.description.startswith("Use me. Examples: <example> Context: a bug user: 'help'")
    assert spec.description.endswith("assistant: sure Note: see https://example.com")
    assert (spec.tools, spec.model) == (("Read",), "opus")


@pytest.mark.parametrize(
    ("front", "message"),
    [
        ("description: x\n  tools: Read", "line 3: `tools` reads as part of"),
        ('description: "x"\n  tools: Read', "line 3: `tools` reads as part of"),
        ("color: red\ntools Read, Grep", "line 3: `tools` reads as part of"),
        ("description: x\ntools = Read", "line 3: `tools` reads as part of"),
        ("tools: Read\ntools: Bash", "line 3: `tools` is given twice"),
        ("tools: Read\nallowedTools: Bash", "the same field"),
        ("name: a\ntools: [Read, Grep", "line 3: the value of `tools` is not valid YAML"),
        ("a: &a [x, x]\nb: [*a, *a]", "line 2: `a` has a YAML anchor"),
        ("a: " + "[" * 500 + "]" * 500, "nests over"),
        ("a: " + "x" * 200_000, "over 100,000"),
        ("name: builtin:explorer", "cannot start with"),
        ("hooks:\n  PreToolUse:\n    - hooks: [{type: prompt}]", "only hooks of type command"),
        ("just words", "line 2: expected a field"),
    ],
    ids=lambda value: value[:30],
)
def test_a_broken_file_is_refused_with_the_reason(front, message):
    with pytest.raises(Malformed, match=message):
        read(front)


@pytest.mark.parametrize(
    "front",
    [
        "permission:\n  edit: perhaps",
        "permission: [a, b]",
        "permissionMode: careful",
        "sandbox_mode: strict",
        "readonly: maybe",
        "disallowedTools: Wirte",
        "blockedTools: Write",
        "tols: Read",
    ],
)
def test_a_restriction_that_is_not_understood_narrows(front):
    definition = read(front)
    assert definition.spec.read_only
    assert any("read-only" in warning for warning in definition.warnings)


@pytest.mark.parametrize(
    ("front", "field", "value"),
    [
        ("max_turns: '3'", "max_turns", 3),
        ("steps: 4", "max_turns", 4),
        ("maxTurns: many", "max_turns", None),
        ("timeout_mins: 2", "timeout", 120),
        ("timeout: 5m", "timeout", 300),
        ("is_background: True", "background", True),
        ("readonly: true\nsandbox_mode: workspace-write", "read_only", True),
        ("permissionMode: acceptEdits", "permission_mode", "edit"),
        ("permission: {bash: ask}\npermissionMode: bypassPermissions", "permission_mode", "ask"),
        ("permission: {edit: deny}", "disallowed_tools", ("Edit", "Write", "Move", "Delete")),
        ("tools: Read, Write\ndisallowedTools: Edit, Bash", "disallowed_tools", ("Bash",)),
        ("tools: {write: true, edit: false, patch: false}", "disallowed_tools", ()),
        ("tools: Write, Edit\ndisallowedTools: Edit", "disallowed_tools", ("Edit",)),
        (
            "tools: Write\npermission: {edit: deny}",
            "disallowed_tools",
            ("Edit", "Write", "Move", "Delete"),
        ),
        ("permission: {doom_loop: ask, external_directory: ask}", "permission_mode", None),
        (
            "disallowedTools: mcp_*\nweb_search: disabled",
            "disallowed_tools",
            ("mcp__*", "WebSearch"),
        ),
        ("disallowedTools: EnterWorktree, CronCreate", "read_only", False),
        ("mcpServers: [{own: {command: x}}, '*']", "mcp_servers", ("own", "*")),
        ("disallowedTools: Write", "disallowed_tools", ("Write", "Move", "Delete")),
        ("maxSpawnDepth: 9", "max_spawn_depth", 3),
        ("mcpServers: []", "mcp_servers", ()),
        ("mcpTools: {a: b}\nmcpServers: x", "mcp_servers", ()),
        ("mcp_servers: {a: {enabled: false}}", "disallowed_tools", ("mcp__a__*",)),
        ("skills: {a: b}", "skills", ()),
        ("description: Fixes #12 # why", "description", "Fixes #12"),
        ("description: >\n  two\n  lines", "description", "two lines"),
    ],
)
def test_fields(front, field, value):
    assert getattr(read(front).spec, field) == value


def test_a_field_that_is_not_applied_is_named():
    assert "not applied: `instructions_file`" in read("instructions_file: x.md").warnings


def test_the_name_can_come_from_the_file():
    assert read("description: x", path="/a/代码 审查.agent.md").spec.name == "代码 审查"


def test_programs_need_trust():
    front = (
        "runtime: acp\ncommand: my-agent --acp\n"
        "hooks:\n  PreToolUse:\n    - matcher: Bash\n      hooks:\n"
        "        - {type: command, command: ./guard}\n"
        "mcpServers:\n  - github\n  - own: {command: serve, args: [a], tools: [find]}"
    )
    trusted, untrusted = read(front), read(front, trusted=False)
    assert trusted.spec.hooks == (Hook("PreToolUse", "./guard", "Bash"),)
    assert (trusted.spec.runtime, trusted.spec.command) == ("acp", ("my-agent", "--acp"))
    assert trusted.servers["own"].args == ("a",)
    assert trusted.spec.mcp_tools == ("mcp__github__*", "mcp__own__find")
    spec = untrusted.spec
    assert (spec.hooks, spec.runtime, spec.command, untrusted.servers) == ((), "native", (), {})
    assert sum("depute trust" in warning for warning in untrusted.warnings) == 4


@given(
    st.lists(st.sampled_from(['a = "x"', 'b="""\ny\n"""', 'c = """\\t"""', "[t]", "#", '"', ""]))
)
def test_the_quick_toml_reader_agrees_with_tomllib(lines):
    text = "\n".join(lines)
    try:
        expected = tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        with pytest.raises(Malformed):
            parse_toml(text)
    else:
        assert parse_toml(text) == expected


@given(st.text("aZ é:#'\"\\\n-[{*,\x85", min_size=1).map(str.strip).filter(bool))
def test_any_description_survives_writing(description):
    text = with_changes(BLANK, "a.md", {"description": description, "tools": ["Read"]})
    spec = from_text(text, "a.md", "user").spec
    assert (spec.description, spec.tools) == (description, ("Read",))
    assert yaml.safe_load(text[4:-4])["description"] == description


_KEYS = ["tools", "hooks", "mcpServers", "permission", "model", "memory", "command", "enabled"]
_VALUES = st.recursive(
    st.sampled_from(["*", "deny", "", "Read(", "true", "3"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from([*_KEYS, "*", "deny", "Stop", "url"]), inner, max_size=2)
    ),
    max_leaves=6,
)


@given(st.dictionaries(st.sampled_from(_KEYS), _VALUES, min_size=1))
def test_no_shape_of_value_crashes_the_loader(fields):
    try:
        spec = from_text(with_changes(BLANK, "a.md", fields), "a.md", "user").spec
    except Malformed as error:
        assert "hooks" in str(error)
    else:
        assert spec in {spec}  # grants are cached by it


_WORDS = st.sampled_from(["a", "b", "'a'", '"rm -rf *"', '"it\'s"', "x.y/*", '""'])
_ROWS = st.tuples(st.sampled_from([1, 2, 2, 4, 4]), _WORDS, _WORDS | st.just(""))


@given(st.lists(_ROWS, min_size=1, max_size=5))
def test_block_maps_read_as_yaml_reads_them(rows):
    text = "".join(f"\n{' ' * depth}{key}: {value}" for depth, key, value in rows)
    if (quick := _block_map(text)) is not None:
        assert quick == yaml.load(f"key:{text}", yaml.BaseLoader)["key"]


def test_a_file_saved_inside_its_code_fence():
    text = "````chatagent\n---\ntools: [read]\n---\nRun:\n```\nmake\n```\n````\n"
    for each in (text, with_changes(text, "a.md", {"model": "high"})):
        spec = from_text(each, "a.md", "project").spec
        assert (spec.tools, spec.prompt) == (("Read",), "Run:\n```\nmake\n```")
