import random

import pytest

from depute.core.agent import AgentSpec
from depute.core.config import Source
from depute.core.grant import MODES, Grant, Layer
from depute.core.tool import Intent, Place, Tool
from depute.policy.grants import (
    child_grant,
    is_read_only,
    root_grant,
    why_not,
    why_not_server,
    why_not_skill,
)
from depute.policy.judge import Policy

WRITERS = {"Edit", "Write", "Move", "Delete", "mcp__a__put"}
FILES = {"Read", "Grep", "Glob", "Edit", "Write", "Move", "Delete"}
AGENTS = {"Agent", "AgentMap", "AgentControl"}
MCP = {"mcp__a__get", "mcp__a__put", "mcp__b__get"}
GIVEN = {"Memory", "ToolSearch"}
OTHERS = {"Bash", "BashOutput", "WebFetch", "WebSearch", "Skill"}
EVERY = FILES | AGENTS | MCP | GIVEN | OTHERS
OWN = "mcp__depute__list"


def tool(name):
    made = Tool()
    made.name, made.writes = name, name in WRITERS
    return made


def offered(grant):
    return {name for name in EVERY | {OWN} if why_not(grant, tool(name)) is None}


def chain(*definitions, root=None):
    grant = root or Grant()
    for level, fields in enumerate(definitions, 1):
        grant = child_grant(grant, AgentSpec(f"level{level}", **fields))
    return grant


@pytest.mark.parametrize(
    ("fields", "tools"),
    [
        ({}, EVERY - AGENTS),
        ({"tools": ()}, GIVEN),
        ({"tools": ("Read", "bash(ls:*)")}, {"Read", "Bash", "BashOutput"} | GIVEN),
        ({"tools": ("Agent",)}, GIVEN),
        ({"tools": (), "can_spawn": True}, AGENTS | GIVEN),
        ({"tools": (), "disallowed_tools": ("Memory",)}, {"ToolSearch"}),
        ({"disallowed_tools": ("Edit", "Read")}, EVERY - AGENTS - FILES),
        ({"disallowed_tools": ("Task", "mcp__*"), "can_spawn": True}, EVERY - AGENTS - MCP),
        ({"read_only": True}, EVERY - AGENTS - WRITERS),
        ({"permission_mode": "plan"}, EVERY - AGENTS - WRITERS),
        ({"tools": (), "builtin": True}, MCP | GIVEN),
        ({"tools": (), "builtin": True, "read_only": True}, MCP - WRITERS | GIVEN),
        ({"tools": (), "builtin": True, "mcp_servers": ()}, GIVEN),
        ({"tools": ("mcp__b",)}, {"mcp__b__get"} | GIVEN),
        ({"tools": (), "mcp_servers": ("a",)}, {"mcp__a__get", "mcp__a__put"} | GIVEN),
        ({"tools": (), "mcp_servers": ("a",), "mcp_tools": ("get",)}, {"mcp__a__get"} | GIVEN),
        ({"tools": (), "mcp_tools": ("b/get",)}, {"mcp__b__get"} | GIVEN),
        ({"tools": (), "depute_tools": ("list",)}, {OWN} | GIVEN),
        ({"tools": (OWN,)}, GIVEN),
    ],
)
def test_what_a_definition_gets(fields, tools):
    grant = chain(fields)
    assert offered(grant) == tools
    for server in ("a", "b", "depute"):
        if any(name.startswith(f"mcp__{server}__") for name in tools):
            assert why_not_server(grant, server) is None


@pytest.mark.parametrize(
    "fields", [{"tools": ("Read",)}, {"mcp_servers": ("b",)}, {"disallowed_tools": ("mcp__a",)}]
)
def test_a_server_with_no_tools_left_need_not_start(fields):
    assert "agent level1" in why_not_server(chain(fields), "a")


def test_the_main_agent_has_all_but_deputes_own_operations():
    assert offered(root_grant([], None, None)) == EVERY
    assert OWN not in offered(chain({"can_spawn": True}, {"depute_tools": ("list",)}))


def test_a_bot_gets_no_shell_or_web():
    grant = root_grant([], "triage", Source(kind="bot", tools=("Read", "Bash", "WebFetch")))
    assert offered(grant) == {"Read"} | GIVEN
    assert "source triage" in why_not(chain({}, root=grant), tool("Bash"))


@pytest.mark.parametrize(
    ("depths", "spawns"),
    [
        ([None], True),
        ([1], False),
        ([None, 3], False),
        ([3, None], False),
        ([3, 3], True),
        ([9, 9, 9], False),
    ],
)
def test_every_ancestor_must_allow_the_depth(depths, spawns):
    grant = chain(*({"can_spawn": True, "max_spawn_depth": depth} for depth in depths))
    assert ("Agent" in offered(grant)) == spawns
    assert "canSpawn" in why_not(chain({"max_spawn_depth": 3}), tool("Agent"))


def test_a_coordinator_passes_on_what_it_may_not_call():
    root = root_grant([Layer("the settings", deny=("WebFetch",))], None, None)
    lead = {"tools": (), "can_spawn": True, "delegate_only": ("Read", "Bash", "WebFetch")}
    worker = {"tools": ("Read", "Bash", "WebFetch", "Write")}
    assert offered(chain(lead, root=root)) == AGENTS | GIVEN
    assert "delegateOnly" in why_not(chain(lead, root=root), tool("Read"))
    assert offered(chain(lead, worker, root=root)) == {"Read", "Bash", "BashOutput"} | GIVEN


def test_skills_and_agents_by_name(gate):
    grant = gate(skills=("pdf", "db-*"), deny=["Skill(db-drop)"]).grant
    names = ["PDF", "db-read", "db-drop", "other"]
    assert [name for name in names if not why_not_skill(grant, name)] == ["PDF", "db-read"]
    it = gate(deny=["Task(Explore)"], tools=("Agent(explorer, plan)",), can_spawn=True)
    for name, action in [("Plan", "allow"), ("builtin:explorer", "deny"), ("general", "deny")]:
        assert it.call("Agent", "delegate", name=name).action == action
        assert it.call("AgentMap", "delegate", name=name).action == action
    assert it.call("AgentControl", "delegate").action == "allow"


@pytest.mark.parametrize("spelled", ["code_reviewer", "Code Reviewer", "code_*"])
def test_a_rule_knows_a_name_in_each_spelling_that_finds_it(gate, spelled):
    it = gate(deny=[f"Agent({spelled})", f"Skill({spelled})"])
    assert it.call("Agent", "delegate", name="code-reviewer").action == "deny"
    assert why_not_skill(it.grant, "code-reviewer")
    assert not why_not_skill(gate(skills=(spelled,)).grant, "code-reviewer")


def test_a_definitions_mode_only_tightens(gate):
    assert gate("ask", permission_mode="bypass").file("Write", "a").action == "ask"
    it = gate("bypass", permission_mode="ask")
    assert it.file("Write", "a").action == "ask"
    it.policy.mode = "plan"
    assert it.file("Write", "a").action == "deny"


RULES = [
    *sorted(EVERY),
    *("*", "mcp__a", "mcp__*", "Read(src/**)", "Edit(src/**)", "Read(.env)", "Write(*.md)"),
    *("Bash(git diff:*)", "Bash(rm:*)", "BashHost", "BashNetwork(rm:*)", "Agent(x)", "Skill(x)"),
    "WebFetch(domain:a.test)",
]
PATHS = ["src/a.py", "b.md", ".env", ".git/config", "/etc/hosts"]
INTENTS = [
    *(
        Intent(name, "edit" if name in WRITERS else "read", places=(Place(path, path, inside),))
        for name in sorted(FILES)
        for path in PATHS
        for inside in [not path.startswith("/")]
    ),
    *(
        Intent("Bash", "command", command=command, access=access)
        for command in ("git diff", "rm a", "cat src/a.py", "$X")
        for access in ("sandbox", "network", "host")
    ),
    *(Intent("WebFetch", "fetch", url=f"https://{host}.test") for host in "ab"),
    *(Intent(name, "act" if name in WRITERS else "query") for name in sorted(MCP)),
    *(Intent("Agent", "delegate", name=name) for name in "xy"),
    *(Intent("Skill", "internal", name=name) for name in "xy"),
]
RANK = {"deny": 0, "ask": 1, "allow": 2}


@pytest.mark.parametrize("seed", range(10))
def test_no_child_exceeds_its_parent(seed):
    rng = random.Random(seed)

    def some(items, most):
        return tuple(rng.sample(items, rng.randint(0, most)))

    def maybe(items, most):
        return some(items, most) if rng.random() < 0.35 else None

    def lists():
        return {
            "tools": maybe(RULES, 25),
            "mcp_servers": maybe(["a", "b"], 2),
            "skills": maybe(["x", "y"], 2),
        }

    seen = set()
    for _ in range(30):
        ceilings = [Layer("a ceiling", deny=some(RULES, 2), **lists())]
        source = rng.choice([None, Source(kind=rng.choice(["bot", "template"]), **lists())])
        grant = root_grant(ceilings, "s", source)
        sandboxed = rng.choice([lambda: True, lambda: False])
        policy = Policy(
            rng.choice(MODES), some(RULES, 6), root="/w", user_home=None, sandboxed=sandboxed
        )
        for _ in range(3):
            agent = AgentSpec(
                "a",
                disallowed_tools=some(RULES, 1),
                delegate_only=some(RULES, 1),
                depute_tools=maybe(["list"], 1),
                read_only=rng.random() < 0.2,
                permission_mode=rng.choice([None, None, *MODES]),
                can_spawn=rng.random() < 0.8,
                max_spawn_depth=rng.choice([None, 1, 2, 3]),
                builtin=rng.random() < 0.2,
                **lists(),
            )
            held = Grant(grant.layers, grant.depth)  # with what it may only pass on
            child = child_grant(grant, agent)
            assert offered(child) - offered(held) <= ({OWN} if grant.depth == 0 else set())
            for path in PATHS:
                assert policy.view(child).hides(path) >= policy.view(held).hides(path)
                assert policy.view(child).protects(path) >= policy.view(held).protects(path)
            for intent in INTENTS:
                untrusted = rng.random() < 0.3
                mine, parents = (policy.judge(one, intent, untrusted) for one in (child, held))
                assert RANK[mine.action] <= RANK[parents.action], (intent, child)
                assert mine.action == "allow" or mine.reason
                if mine.action != "deny" and (is_read_only(child) or policy.mode == "plan"):
                    assert intent.kind not in ("edit", "act")
                    assert intent.kind != "command" or mine.permit.read_only
                seen.add(mine.action)
            grant = child
    assert seen == set(RANK)
