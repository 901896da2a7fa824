"""CRASH_POINTS=200 runs the full set."""

import asyncio
import os
import random
import resource
import sqlite3
import subprocess
import sys

import pytest
from support.scripted import agent, call, finish, start_depute

EVENTS = 150  # about as many as the whole run prints
NAMES = ["a-1", "a-2", "b-1", "b-2", "back", "m-1", "m-2"]


def worker(request):
    """Appends one line. Told that the outcome is unknown, it checks first, as a model should."""
    name = request.task.split()[1]
    if not request.turn:
        return call("Bash", command=f"echo once >> {name}.log")
    if request.last.startswith("Outcome unknown"):
        return call("Bash", command=f"test -s {name}.log || echo once >> {name}.log")
    if "Wrote" in request.last or "Created" in request.last:
        return f"Did {name}"
    return call("Write", file_path=f"{name}.{request.turn}.txt", content=name)


def lead(request):
    name = request.task.split()[1]
    return agent(f"Work {name}-1", "general") + agent(f"Work {name}-2", "general")


@pytest.mark.parametrize("seed", range(int(os.environ.get("CRASH_POINTS", "10"))))
async def test_a_kill_at_any_point_loses_nothing_and_repeats_nothing(
    model, cli, project, seed, need
):
    need("bwrap", "apt-get install bubblewrap")
    (project / ".depute/agents").mkdir(parents=True)
    (project / ".depute/agents/lead.md").write_text("---\ndescription: L\ncanSpawn: true\n---\nL")
    fan_out = agent("Lead a", "lead") + agent("Lead b", "lead")
    fan_out += agent("Work back", "general", background=True)
    fan_out += call("AgentMap", subagent_type="general", prompt="Work m-{item}", items=[1, 2])
    model.on(
        "Top", fan_out, lambda r: f"Heard of {sum(f'Did {n}' in r.raw.decode() for n in NAMES)}"
    )
    model.on("Lead", lead, lambda request: " ".join(request.results))
    model.on("Work", worker)

    chance = random.Random(seed)
    command = "run", "--mode", "edit", "--max-parallel", 3, "Top"
    for crash in range(chance.randint(1, 2)):
        process = await start_depute(*(["resume"] if crash else command), "--events", cwd=project)
        for _ in range(chance.randint(1, EVENTS // (crash + 1))):
            await process.stdout.readline()
        await asyncio.sleep(chance.random() / 200)
        if process.returncode is None:
            process.kill()
        await finish(process)

    done = await cli("resume", "--json")
    assert (done.status, done.json["text"]) == (0, "Heard of 7"), done.err
    assert {p.stem: p.read_text() for p in project.glob("*.log")} == dict.fromkeys(NAMES, "once\n")
    assert len(done.json["children"]) == 5
    assert model.sent("Top")[-1].raw.count(b"Did back") == 1


async def test_a_full_disk_stops_the_run_and_resume_carries_on(model, cli, project):
    (project / "a.txt").write_text("0123456789" * 10 + "\n" * 300)
    model.on("Go", *[call("Read", file_path="a.txt")] * 45, "Done")
    full = await asyncio.to_thread(
        subprocess.run,
        [sys.executable, "-B", "-m", "depute", "run", "-q", "Go"],
        cwd=project,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000)),
    )
    assert (full.returncode, full.stderr.count("\n")) == (1, 1), full.stderr
    assert "journal" in full.stderr
    assert 0 < len(model.requests) < 45
    assert (await cli("resume")).out == "Done\n"


async def test_a_locked_journal_stops_the_run_before_its_next_effect(model, cli, project, home):
    def lock(request):
        other.execute("BEGIN IMMEDIATE")
        return call("Write", file_path="a.txt", content="a")

    model.on("Warm", "Done")
    await cli("run", "Warm")
    other = sqlite3.connect(next((home / ".depute").glob("journal*.db")), isolation_level=None)
    model.on("Go", lock)
    done = await cli("run", "-q", "--mode", "edit", "Go")
    other.close()
    assert (done.status, done.err.count("\n")) == (1, 1), done.err
    assert "lock" in done.err
    assert not (project / "a.txt").exists()
    assert (await cli("sessions", "list")).status == 0
