from support.scripted import call

import depute

OWN = ["list_agents", "search_sessions", "read_report"]


def clerk(*operations, **more):
    about = {"name": "clerk", "description": "Looks things up", "prompt": "Look."}
    return [about | {"depute_tools": operations, **more}]


async def test_each_is_granted_by_name(model, session):
    model.on("", call("mcp__depute__list_agents") + call("mcp__depute__search_sessions"), "Done")
    async with session(agents=clerk("list_agents"), deny=["Agent(editor)"]) as opened:
        await opened.dispatch("clerk", "Clerk")
        await opened.dispatch("general", "General")
    request = model.sent("Clerk")[-1]
    assert [name for name in request.tools if "mcp" in name] == ["mcp__depute__list_agents"]
    assert "explorer:" in request.results[0] and "editor:" not in request.results[0]
    assert opened.id not in request.results[1]
    assert not [name for name in model.sent("General")[0].tools if "mcp" in name]


async def test_they_keep_to_the_user_the_workspace_and_the_grant(model, session, project, tmp_path):
    (project / "plans.txt").write_text("plans")
    model.on("Topic", "The answer")
    model.on("Topic read", call("Read", file_path="plans.txt"), "The answer")
    earlier = {
        "Topic own": session(user="ann"),
        "Topic theirs": session(user="bob"),
        "Topic elsewhere": depute.Session(tmp_path, user="ann"),
        "Topic read": session(user="ann"),
    }
    calls = call("mcp__depute__search_sessions", query="topic")
    for prompt, each in earlier.items():
        async with each:
            await each.run(prompt)
        calls += call("mcp__depute__read_report", id=each.id)
    model.on("Clerk", calls, "Done")
    async with session(user="ann", agents=clerk(*OWN), deny=["Read(plans.txt)"]) as opened:
        await opened.dispatch("clerk", "Clerk")
    found, *reports = model.sent("Clerk")[-1].results
    assert [prompt for prompt in earlier if prompt in found] == ["Topic own", "Topic read"]
    assert ["The answer" in report for report in reports] == [True, False, False, False]
