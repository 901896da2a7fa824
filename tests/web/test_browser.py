"""Each flow of the console, in Chromium."""

import asyncio
import sys

import pytest
from aiohttp import web
from playwright.async_api import async_playwright, expect
from support import mcp_server
from support.console import start_server
from support.scripted import agent, call, hang

expect.set_options(timeout=30_000)
AUDITOR = {"name": "auditor", "description": "Audits", "prompt": "You audit."}


@pytest.fixture
async def page(need):
    """It fails on a script error, a breach of the content policy, or a request to elsewhere."""
    chromium = need("chromium", "apt-get install chromium")
    faults = []
    async with async_playwright() as playwright:
        page = await (await playwright.chromium.launch(executable_path=chromium)).new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Content Security" in said.text and faults.append(said))
        page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent))
        yield page
    assert not faults


async def sign_in(page, client, section=None):
    await page.goto(f"{client.address}/#token={client.token}")
    await page.get_by_role("link", name=section or "Sessions").click()


async def press(where, name, role="button"):
    await where.get_by_role(role, name=name, exact=True).click()


async def choose(page, opener, entry):
    await press(page, opener)
    await press(page, entry, "menuitem")


async def shows(page, text):
    await expect(page.get_by_text(text).first).to_be_visible()


async def test_cards(page, server):
    await server.admin("POST /api/agents", **AUDITOR)
    await sign_in(page, server.admin, "Subagents")
    names = page.locator(".card h2")
    await press(page, "Enable auditor", "switch")
    await expect(page.get_by_role("switch", name="Enable explorer")).to_be_disabled()
    await page.get_by_label("Move auditor").drag_to(page.get_by_role("article", name="explorer"))
    await expect(page.get_by_label("Move auditor")).to_be_focused()
    await expect(names.first).to_have_text("auditor")
    await expect(page.locator(".dragged")).to_have_count(0)
    first = (await server.admin("GET /api/agents")).json["agents"][0]
    assert (first["name"], first["enabled"]) == ("auditor", False)
    await page.get_by_label("Move plan").press("ArrowLeft")
    await expect(names.nth(1)).to_have_text("plan")
    await page.get_by_label("Search subagents").fill("AUDIT")
    await expect(names).to_have_text(["auditor"])
    await page.get_by_label("Actions for auditor").press("Enter")
    await page.keyboard.press("ArrowUp")
    await page.keyboard.press("Enter")
    await press(page.get_by_role("dialog"), "Delete")
    await shows(page, "No subagent matches")


async def test_the_editor(page, server, model):
    model.on("Audit", "All **clear**")
    await sign_in(page, server.admin, "Subagents")
    await press(page, "explorer", "link")
    await expect(page.get_by_label("System prompt")).to_be_disabled()
    await expect(page.get_by_role("radio", name="Fixed")).to_be_enabled()
    await page.go_back()
    await press(page, "New subagent", "link")
    for label, text in zip(("Name", "Description", "System prompt"), AUDITOR.values(), strict=True):
        await page.get_by_label(label, exact=True).fill(text)
    for group, name in ("Allowed tools", "Read"), ("depute's own operations", "read_report"):
        await press(page.get_by_role("group", name=group), "Choose", "radio")
        await press(page.get_by_role("group", name=group), name, "checkbox")
    await press(page.get_by_role("group", name="Skills"), "None", "radio")
    await press(page, "Tier", "radio")
    await page.get_by_label("Turns").fill("7")
    await page.get_by_label("Nesting").select_option("One level of children")
    await press(page, "Create")
    await press(page, "Turn on")
    await shows(page.get_by_role("region", name="Effective grant"), "mcp__depute__read_report")

    await server.admin("PUT /api/agents/auditor", description="Theirs")
    await page.get_by_label("System prompt").fill("Mine")
    await press(page, "Dashboard", "link")
    await press(page.get_by_role("dialog", name="Leave without saving?"), "Cancel")
    assert page.url.endswith("#/agents/auditor")
    await press(page, "Save")
    await shows(page, "Someone else changed description")
    await press(page, "Save mine on top")
    await expect(page.get_by_label("Description")).to_have_value("Theirs")
    saved = (await server.admin("GET /api/agents/auditor")).json
    wanted = {"prompt": "Mine", "tools": ["Read"], "skills": [], "mcp_servers": None}
    assert saved == saved | wanted | {"model": "default", "max_turns": 7, "can_spawn": True}

    await page.get_by_label("Description").fill("Dropped")
    await press(page, "Dashboard", "link")
    await press(page, "Leave")
    await shows(page, "No run has ended")
    await press(page, "Subagents", "link")
    await server.admin("PUT /api/me", custom_agents=False)
    await page.reload()
    await choose(page, "Actions for auditor", "Try it")
    await press(page.get_by_role("dialog"), "Turn on")
    await expect(page.get_by_role("dialog").get_by_text("Turn on")).to_have_count(0)
    await page.get_by_label("Task").fill("Audit")
    await press(page, "Run")
    await expect(page.locator(".prose strong")).to_have_text("clear")
    await press(page, "Sessions", "link")
    await page.get_by_role("article").get_by_role("link").click()
    await expect(page.locator(".prose strong")).to_have_text("clear")


async def test_an_approval_says_when_its_diff_is_cut(page, server, model):
    model.on("Go", call("Write", file_path="a.txt", content=("x" * 59 + "\n") * 5000), "Done")
    await sign_in(page, server.user("ann", "run"))
    await page.get_by_label("Describe a task").fill("Go")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("characters are cut. A yes approves them")).to_be_in_viewport()


async def test_a_session(page, server, model):
    hostile = "Done <img src=x> ![x](https://elsewhere.test/x.png)"
    children = agent("Write", "general") + agent("Hang", background=True, description="Hang")
    model.on("Go", children, lambda request: "Again" if request.last == "More" else hostile)
    model.on("Write", call("Write", file_path="a.txt", content="fresh\n"), "Written")
    model.on("Hang", hang)
    await sign_in(page, server.user("ann", "run"))
    await expect(page.get_by_role("link", name="Subagents")).to_have_count(0)
    await page.get_by_label("Describe a task").fill("Go")
    await page.keyboard.press("Enter")
    await expect(page.locator(".added, .removed")).to_have_text(["+fresh"])
    await shows(page.locator(".summary"), "waiting")
    await press(page, "Allow once")
    await shows(page, "Done <img src=x>")
    background = page.get_by_role("region", name="Background work")
    await background.get_by_role("link").click()
    await press(page, "Stop")
    await shows(background, "1 cancelled")
    await press(page, "Timeline", "radio")
    await page.get_by_role("navigation", name="Timeline").get_by_text("general").click()
    await shows(page, "Approved (once) by ann")
    await expect(page.get_by_label("Message the main agent")).to_have_count(0)
    for tab, text in ("Receipt", "a.txt"), ("Diff", "+fresh"), ("Transcript", "Written"):
        await press(page, tab, "radio")
        await shows(page, text)
    await press(page, "Back to the conversation", "link")
    await page.get_by_label("Message the main agent").fill("More")
    await press(page, "Send")
    await shows(page, "Again")

    await press(page, "Dashboard", "link")
    await shows(page.get_by_role("region", name="By agent"), "general")
    await shows(page.get_by_role("region", name="Log"), "Write a.txt")
    await press(page, "Sessions", "link")
    for action, shelf in ("Archive", "Archived"), ("Restore", "Active"):
        await choose(page, "Actions for Go", action)
        await expect(page.get_by_role("article")).to_have_count(0)
        await press(page, shelf, "radio")
    await choose(page, "Actions for Go", "Delete")
    await press(page, "Delete")
    await shows(page, "No sessions yet")


async def test_a_reply_shows_as_it_streams(page, server, model):
    async def pieces():
        yield b'data: {"choices": [{"index": 0, "delta": {"content": "So far"}}]}\n\n'
        await asyncio.Event().wait()

    model.on("", lambda request: web.Response(body=pieces(), content_type="text/event-stream"))
    await server.admin.start("Go")
    await sign_in(page, server.admin)
    await page.get_by_role("article").get_by_role("link").click()
    await shows(page, "So far")


async def test_a_page_outlives_a_restart(page, model, project):
    model.on("Go", agent("Look"), "Done")
    model.on("Look", hang)
    async with start_server(project) as server:
        await server.admin.start("Go")
        await sign_in(page, server.admin)
        await page.get_by_role("article").get_by_role("link").click()
        await press(page, "Cancel")
        await press(page, "Resume")
        await expect(page.get_by_role("img", name="running")).to_have_count(2)
    await shows(page, "Reconnecting")
    model.on("Look", "Seen")
    async with start_server(project, int(server.address.rpartition(":")[2])):
        await expect(page.get_by_role("img", name="completed")).to_have_count(2)
        await expect(page.locator(".prose")).to_have_text(["Done"])


async def test_settings_and_signing_in(page, server, tmp_path):
    await page.goto(server.address)
    for token in ("wrong", server.user("root", "admin").token):
        await page.get_by_label("Token").fill(token)
        await press(page, "Sign in")
        await shows(page, "does not work" if token == "wrong" else "No sessions yet")
    await press(page, "Settings", "link")
    await page.get_by_label("High model").fill("openai/big")
    await page.get_by_label("High effort").select_option("high")
    await press(page.get_by_role("region", name="Tiers"), "Save")
    await press(page.get_by_role("group", name="Skills"), "None", "radio")
    await press(page.get_by_role("region", name="Workspace ceiling"), "Save")
    dialog = page.get_by_role("dialog")
    await press(page, "Add server")
    await dialog.get_by_label("Name", exact=True).fill("mock")
    await dialog.get_by_label("Command").fill(sys.executable)
    await dialog.get_by_label("Arguments").fill(f"{mcp_server.__file__}\n{tmp_path / 'log'}")
    await press(dialog, "Save")
    await press(page, "Test")
    await shows(page, "Reachable in")
    await press(page, "Add source")
    await dialog.get_by_label("Name", exact=True).fill("team")
    await press(dialog.get_by_role("group", name="Custom agents"), "None", "radio")
    await press(dialog, "Save")
    await shows(page, "No custom agents")
    saved = (await server.admin("GET /api/settings")).json
    assert saved["models"]["high"]["value"] == {"model": "openai/big", "effort": "high"}
    assert (
        saved["workspace"]["skills"]["value"] == saved["sources"]["team"]["value"]["agents"] == []
    )
    await press(page, "Sign out")
    await expect(page.get_by_label("Token")).to_be_visible()


async def test_a_wide_tree_and_every_page_fit_a_phone(page, server, model):
    model.on(
        "Go",
        call("AgentMap", subagent_type="explorer", prompt="{item}", items=[*map(str, range(90))]),
        "Done",
    )
    model.on(r"\d", "Seen")
    session = await server.admin.start("Go " + "long" * 50)
    await page.set_viewport_size({"width": 360, "height": 700})
    await asyncio.gather(sign_in(page, server.admin), server.admin.finish(session))
    pages = {
        "agents": "explorer",
        "agents/general": "Withheld",
        "dashboard": "By model",
        "settings": "Tiers",
        "sessions": "90 subagents",
        f"sessions/{session}": "Done",
    }
    for address, text in pages.items():
        await page.goto(f"{server.address}/#/{address}")
        await shows(page, text)
        assert await page.evaluate("document.documentElement.scrollWidth") == 360, address
        for table in await page.locator(".table").all():
            assert await table.evaluate("it => it.scrollWidth <= it.clientWidth")
    tree = page.get_by_role("navigation", name="Tree")
    assert await tree.get_by_role("link").count() < 40
    await tree.evaluate("list => list.scrollTo(0, 1e6)")
    await shows(tree, "explorer 89")
