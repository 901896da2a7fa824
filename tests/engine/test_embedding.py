import asyncio

from support.scripted import agent

from depute import Session


async def test_hundreds_of_sessions_share_nothing_with_each_other_or_the_host(
    model, project, home, tmp_path
):
    (home / ".depute/AGENTS.md").write_text("HOST NOTE")
    (home / ".claude/agents").mkdir(parents=True)
    (home / ".claude/agents/host.md").write_text("---\ndescription: HOST NOTE\n---\nHi")
    model.on("Top", lambda request: agent(f"Child of {request.task}"), lambda r: r.last)
    model.on("Child", lambda request: f"{request.task} on {request.body['model']}")

    async def serve(number):
        async with Session(
            project,
            model=f"mine/m{number}",
            settings={"providers": {"mine": {"base_url": model.url, "api_key_env": "KEY"}}},
            env={"KEY": f"tenant-key-{number}"},
            home=tmp_path / "service",
            budget={"max_agents": number % 2},
            notify=lambda text: None,
        ) as session:
            return await session.run(f"Top {number}")

    for number, report in enumerate(await asyncio.gather(*map(serve, range(200)))):
        assert (f"Top {number} on m{number}" if number % 2 else "Not started") in report.text
    assert not any(b"HOST NOTE" in request.raw for request in model.requests)
    assert sorted(path.name for path in (home / ".depute").iterdir()) == [
        "AGENTS.md",
        "config.toml",
    ]
