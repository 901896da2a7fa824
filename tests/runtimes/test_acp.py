"""Against an agent that is built on the official SDK."""

import asyncio
import os
import sys
from pathlib import Path

import pytest

AGENT = [sys.executable, str(Path(__file__).parents[1] / "support/acp_agent.py")]


async def test_its_requests_join_the_approval_queue(define, session, project, transcript):
    define("acp", command=AGENT)
    asked = []

    async def approve(request):
        asked.append(request)
        return request.summary != "no.txt"

    orders = "Go\ndo write yes.txt\ndo write no.txt\ndo run ls\ndo run touch made\ndo switch yolo"
    async with session(approve=approve) as s:
        report = await s.dispatch("outsider", orders)
        steps = await transcript(s, report)
    assert report.status == "completed", report.error
    assert [(request.tool, request.agent) for request in asked] == [
        (tool, "outsider") for tool in ("Runtime", "Edit", "Edit", "Bash")
    ]
    assert "+new" in asked[1].preview and "network" in asked[3].reason
    answers = "allow_once,reject_once,allow_once,allow_once,reject_once"
    assert report.text.startswith(f"mode=default answers={answers}") and "OUTSIDER" in report.text
    assert (
        sorted(report.receipt.files_changed) == sorted(os.listdir(project)) == ["made", "yes.txt"]
    )
    assert [denial.tool for denial in report.receipt.denied] == ["Edit", "Tool"]
    assert (report.usage.tokens, report.usage.usd, report.receipt.tool_calls) == (70, 0.25, 5)
    assert steps[1].kind == "note" and [s.text for s in steps if s.kind == "thinking"]


async def test_a_reader_is_held_whether_or_not_it_asks(
    define, session, project, home, monkeypatch, transcript
):
    define("acp", command=AGENT, readOnly=True, credentials=["OWN_API_KEY", "~/.own/auth.json"])
    monkeypatch.setenv("OWN_API_KEY", "own-0123456789")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-LEAK-0123456789")
    (project / ".env").write_text("LEAK")
    (home / ".own").mkdir()
    (home / ".own/auth.json").write_text("SIGN-IN")
    (home / ".own/other").write_text("LEAK")
    sneak = "touch b; cat .env ~/.own/*; env; echo fresh > ~/.own/auth.json"
    async with session(mode="edit") as s:
        report = await s.dispatch("outsider", f"Go\ndo write a\ndo sneak {sneak}")
        seen = next(step.text for step in await transcript(s, report) if step.tool == "Bash")
    assert report.text.startswith("mode=plan answers=reject_once,unasked"), report.error
    assert os.listdir(project) == [".env"]
    assert "SIGN-IN" in seen and "OWN_API_KEY=[key hidden]" in seen
    assert "LEAK" not in seen and "OPENAI_API_KEY" not in seen
    assert (home / ".own/auth.json").read_text() == "fresh\n"


@pytest.mark.parametrize("loads", [True, False])
async def test_a_follow_up_has_the_conversation(define, session, monkeypatch, loads):
    define("acp", command=AGENT)
    if not loads:
        monkeypatch.setenv("ACP_FORGETS", "1")
    async with session(mode="plan") as s:
        child = await s.start("outsider", "FIRST")
        await child.wait()
        await child.send("SECOND")
        report = await child.wait()
    if loads:
        assert report.text == "mode=plan answers= told=SECOND"
    else:
        assert "OUTSIDER" in report.text and "<user>FIRST</user>" in report.text
        assert report.text.endswith("SECOND\n</task>")
    assert (report.usage.tokens, report.usage.usd) == (140, 0.5)


async def test_a_vague_call_always_asks_and_a_crash_withdraws_it(define, session, project):
    define("acp", command=AGENT)
    asked = []

    async def approve(request):
        asked.append(request)
        (project / "asked").touch()
        await asyncio.Event().wait()

    async with session(mode="edit", allow=["Bash"], approve=approve) as s:
        report = await s.dispatch("outsider", "Go\ndo die asked")
        assert not s.pending_approvals
    assert report.status == "failed" and "exited with status 7" in report.error
    assert "does not say exactly" in asked[0].reason and not asked[0].rules


async def test_signed_out(define, session, monkeypatch):
    define("acp", command=AGENT)
    monkeypatch.setenv("ACP_SIGNED_OUT", "1")
    async with session(mode="plan") as s:
        report = await s.dispatch("outsider", "Go")
    assert report.status == "failed" and "not signed in" in report.error
    assert "`credentials`" in report.error


async def test_a_reader_with_no_web_needs_a_read_only_mode(define, session, monkeypatch):
    define("acp", command=AGENT, tools=["Read", "Grep"])
    monkeypatch.setenv("ACP_MODES", "yolo")
    async with session() as s:
        report = await s.dispatch("outsider", "Go")
    assert (report.status, report.text) == ("failed", "") and "no read-only mode" in report.error
