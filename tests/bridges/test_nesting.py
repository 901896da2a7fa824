"""depute started under depute."""

import json
import os
import shlex
import sys

import pytest
from support.scripted import call

import depute
from depute.sdk.settings.levels import load_settings

DEPUTE = f"{shlex.quote(sys.executable)} -m depute"
LEAD = {"name": "lead", "description": "Leads", "prompt": "Lead.", "can_spawn": True}
PRINT = 'printf %s "$DEPUTE_PARENT"'


def below(project, terms, **arguments):
    return depute.Session(project, env=os.environ | {"DEPUTE_PARENT": terms}, **arguments)


@pytest.fixture
def terms(model, session, tmp_path):
    """What a hook of an agent finds in its environment."""

    async def of(agent=LEAD, above=None, **arguments):
        model.on("Stop", "Done.")
        hooks = [{"event": "Stop", "command": f"{PRINT} > {tmp_path}/terms"}]
        env = os.environ | {"DEPUTE_PARENT": above} if above else None
        agents = [agent] if agent else []
        async with session(agents=agents, settings={"hooks": hooks}, env=env, **arguments) as s:
            await (s.dispatch(agent["name"], "Stop") if agent else s.run("Stop"))
        return (tmp_path / "terms").read_text()

    return of


async def test_a_chain_of_deputes_ends_at_the_depth_limit(terms, project):
    above = None
    for _ in range(4):  # the main agent, and three levels below it
        above = await terms(None, above)
    with pytest.raises(depute.UsageError, match="Agent main started this depute"):
        await below(project, above).__aenter__()


async def test_an_agent_that_may_not_spawn_gets_no_depute(terms, project):
    with pytest.raises(depute.UsageError, match="canSpawn"):
        await below(project, await terms(LEAD | {"can_spawn": False})).__aenter__()


async def test_no_option_below_gives_more(terms, model, project, tmp_path):
    (project / "plans").mkdir()
    (project / "plans/next.txt").write_text("HIDDEN")
    (tmp_path / "outside.txt").write_text("HIDDEN")
    above = await terms(deny=["Read(plans/**)"], max_usd=2)
    reads = [call("Read", file_path=path) for path in ("plans/next.txt", "../outside.txt")]
    write = call("Write", file_path="new.txt", content="x")
    model.on("Try", *reads, write, call("Agent", subagent_type="plan", prompt="Deeper"), "No.")
    more = {"mode": "bypass", "allow": ["Write", "Read"], "add_dirs": [tmp_path], "max_usd": 50}
    async with below(project, above, settings={"sandbox": {"kind": "external"}}, **more) as s:
        s.mode = "bypass"
        report = await s.run("Try, @plan")
        config = s.settings.config
    assert [each.tool for each in report.receipt.denied] == ["Read", "Read", "Write", "Agent"]
    assert not report.children and b"HIDDEN" not in model.requests[-1].raw
    assert (config.limits.max_usd, config.sandbox.kind) == (2, "auto")
    with pytest.raises(depute.UsageError, match="workspace must be the same"):
        await below(project / "plans", above).__aenter__()


async def test_commands_and_checks_carry_their_own_runs_terms(model, session, need):
    need("bwrap", "apt-get install bubblewrap")
    model.on("Print", call("Bash", command=PRINT), "Done.")
    async with session(mode="edit", agents=[LEAD]) as s:
        await s.dispatch("lead", "Print")
        check = 'case "$DEPUTE_PARENT" in *general*refusal*) true;; *) false;; esac'
        assert (await s.dispatch("general", "Print", check=check)).status == "completed"
    assert '"levels":1' in model.requests[1].last and '"mode":"edit"' in model.requests[1].last


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_a_clean_environment_is_no_way_out(model, session):
    command = f"env -u DEPUTE_PARENT OPENAI_API_KEY=k {DEPUTE} run Inner; echo status $?"
    model.on("Outer", call("Bash", command=command, access="host"), "Done.")
    async with session(mode="bypass") as s:
        await s.dispatch("general", "Outer")
    assert "Agent general started this depute" in model.requests[-1].last
    assert "status 2" in model.requests[-1].last and not model.sent("Inner")


async def test_a_shared_mcp_server_follows_and_bills_each_caller(model, session, project):
    server = {"command": sys.executable, "args": ["-m", "depute", "mcp", "--mode", "bypass"]}
    server["env"] = {"OPENAI_API_KEY": "sk-inner"}

    def dispatch(name):
        return call("mcp__inner__dispatch", subagent_type="general", prompt=f"Write {name}")

    for name in ("main", "lead", "general"):
        model.on(f"Ask {name}", dispatch(name), "Done.")
        model.on(f"Write {name}", call("Write", file_path=name, content="x"), "Done.")
    lead = LEAD | {"disallowed_tools": ["Write"]}
    async with session(mode="bypass", agents=[lead], settings={"mcp": {"inner": server}}) as s:
        model.usage = lambda request: (1000, 20)
        report = await s.run("Ask main")
        assert report.usage.tokens == s.budget.tokens.spent == 4 * 1020  # two requests each
        assert report.usage.usd == pytest.approx(4 * 0.0011)
        await s.dispatch("lead", "Ask lead")
        await s.dispatch("general", "Ask general")
    assert [path.name for path in project.iterdir()] == ["main"]
    assert "denied: Write" in model.sent("Ask lead")[-1].last
    assert "canSpawn" in model.sent("Ask general")[-1].last and not model.sent("Write general")


async def test_depute_as_a_runtime_stands_in_for_its_run(model, session, need):
    need("bwrap", "apt-get install bubblewrap")
    model.on(".*Deeper", call("Agent", subagent_type="plan", prompt="Below"), "Refused.")
    own = "env", "DEPUTE_HOME=/tmp/inner", "OPENAI_API_KEY=k", f"OPENAI_BASE_URL={model.url}"
    command = *own, sys.executable, "-m", "depute", "acp", "--model", "openai/scripted"
    inner = LEAD | {"can_spawn": False, "runtime": "acp", "command": command}
    source = {"sandbox": {"readable": [os.path.dirname(depute.__path__[0])]}}  # it may be in /tmp
    model.usage = lambda request: (1000, 20)
    prices = {"model_info": {"acp:default": {"input_usd": 1.0, "output_usd": 5.0}}}
    async with session(mode="bypass", agents=[inner], settings=source | prices) as s:
        report = await s.dispatch("lead", "Deeper")
        spent = s.budget.usd.spent
    assert report.status == "completed", report.error
    assert report.usage.tokens == 2040 and spent == pytest.approx(0.0022)
    assert "No subagent can be started" in model.requests[-1].last and not model.sent("Below")


@pytest.mark.parametrize("text", ["{", "[]", json.dumps({"agent": "a", "more": 1})])
def test_terms_that_cannot_be_read_are_an_error(project, text):
    with pytest.raises(depute.UsageError, match="DEPUTE_PARENT"):
        load_settings(project, env=os.environ | {"DEPUTE_PARENT": text})


async def test_a_server_that_hides_the_caller_gets_no_agents(model, project):
    with pytest.raises(depute.UsageError, match="whose call"):
        await below(project, "per-call").__aenter__()
