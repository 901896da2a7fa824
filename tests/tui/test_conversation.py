import asyncio
import json

import pytest
from aiohttp import web
from support.scripted import call, hang
from textual import events

PNG = b"\x89PNG\r\n\x1a\n" + bytes(40)


def echo(request):
    return f"Heard {request.last}"


async def test_a_reply_shows_while_it_streams(model, terminal):
    go_on = asyncio.Event()

    async def body():
        for text, finish in (("First **half**", None), (" and the rest", "stop")):
            choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish}
            yield f"data: {json.dumps({'choices': [choice]})}\n\n".encode()
            await go_on.wait()
        yield b"data: [DONE]\n\n"

    model.on("Go", lambda _: web.Response(body=body(), content_type="text/event-stream"))
    async with terminal() as user:
        await user.send("Go")
        await user.see("● First half", "Working")
        assert user.style_of("half").bold
        go_on.set()
        await user.see("First half and the rest")
        await user.idle()
        assert user.screen.count("First half") == 1


async def test_code_and_diffs_are_coloured_and_the_status_bar_counts(model, terminal, project):
    (project / "é.py").write_text("x = 1\n")
    model.usage = lambda request: (64_000, 0)
    edit = call("Edit", file_path="é.py", old_string="1", new_string="2")
    model.on("Go", call("Read", file_path="é.py"), edit, "```python\nreturn 5\n```")
    async with terminal(mode="edit", max_usd=2) as user:
        await user.send("Go")
        await user.see("1 - x = 1", "1 + x = 2", "return 5", "context 50% · $0.19 of $2")
        assert user.style_of("x = 2").color.name == "green"
        assert user.style_of("return").color.name == "magenta"
        assert "openai/scripted" in user.line("edit mode")
        await user.send("/undo")
        await user.see("undo these changes")
        assert "é.py" in user.screen


async def test_text_stays_text_and_wide_characters_fit(model, terminal):
    odd = "[bold]a[/bold] [@click=app.quit]b[/] [/x] :smile: List<T> \x1b[31mc"
    model.on("", call("Grep", pattern="[red]x[/red]"), f"{odd}\n\n{'漢字' * 60}")
    async with terminal() as user:
        await user.send("[/oops] 漢")
        await user.see("[bold]a[/bold] [@click=app.quit]b[/] [/x] :smile: List<T> c", "[/oops] 漢")
        assert "Grep [red]x[/red]" in user.screen
        assert user.screen.count("漢字") >= 58 and user.screen.count("字") == 60
        assert {strip.cell_length for strip in user.strips} == {80}


async def test_no_color_keeps_the_cursor(model, terminal, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    model.on("", "`code`")
    async with terminal() as user:
        await user.send("Go")
        await user.see("● code")
        styles = [part.style for strip in user.strips for part in strip if part.style]
        assert all(not style.color or style.color.is_default for style in styles)
        assert any(style.reverse for style in styles)


async def test_typing_steers_and_escape_interrupts(model, terminal):
    go_on = asyncio.Event()

    async def slow(request):
        await go_on.wait()
        return call("Glob", pattern="*")

    model.on("Go", slow, hang)
    async with terminal() as user:
        await user.send("Go")
        await model.until("Go")
        await user.send("Only tests")
        await user.see("reads this at its next step")
        go_on.set()
        await model.until("Go", 2)
        assert model.requests[-1].last == "Only tests"
        await user.gone("next step")
        await user.press("escape")
        await user.see("Interrupted", "Ctrl+R carries on")
        assert not user.session.busy


async def test_a_provider_error_is_retried_on_the_model_chosen_since(model, terminal):
    def reply(request):
        if request.body["model"] == "other":
            return echo(request)
        return web.json_response({"error": {"message": "No [b]credit"}}, status=400)

    model.on("", reply)
    async with terminal() as user:
        await user.send("My long question")
        await user.see("No [b]credit", "Ctrl+R retries")
        await user.send("/model openai/other")
        await user.see("· openai/other")
        await user.press("ctrl+r")
        await user.see("Heard My long question")
        assert model.requests[-1].said == ["My long question"]


async def test_lines_pastes_and_history(model, terminal):
    model.on("", "ok")
    pasted = "".join(f"line {number}\r\n" for number in range(50))
    async with terminal() as user:
        await user.type("a")
        await user.press("ctrl+j")
        await user.send("b\\")
        user.app.post_message(events.Paste(pasted))
        await user.see("[Paste 1: 50 lines]")
        await user.press("enter")
        await model.until("a")
        assert model.requests[0].task == "a\nb\n" + pasted.replace("\r", "")
        await user.idle()
        await user.send("second")
        await model.until("a", 2)
    async with terminal() as user:
        await user.until(lambda: user.app.composer.past)
        await user.type("draft")
        await user.press("up")
        await user.see("❯ second")
        await user.press("down")
        await user.see("❯ draft")


async def test_keys_in_one_burst_keep_their_order(model, terminal):
    async with terminal() as user:
        for key in ("a", "x", "backspace", "c", "left", "b"):
            user.app.post_message(events.Key(key, key if len(key) == 1 else None))
        await user.see("❯ abc")


async def test_completion_and_enter_on_an_exact_match(model, terminal, project):
    for name in ("my notes.md", "a.py", "a.pyi", ".env"):
        (project / name).touch()
    model.on("", echo)
    async with terminal() as user:
        await user.type("@")
        await user.see("@explorer")
        await user.until(lambda: any("a.py" in s.text for s in user.app.completion.suggestions))
        assert not any(".env" in each.text for each in user.app.completion.suggestions)
        await user.send("not")
        await user.see('❯ @"my notes.md"')
        await user.send("@a.py")
        await user.see('Heard @"my notes.md" @a.py')
        await user.send("/he")
        await user.see("❯ /help")
        await user.press("enter")
        await user.see("Shift+Tab  ")
        await user.press("escape")
        await user.gone("Help")


@pytest.mark.parametrize("sees", [True, False])
async def test_an_image_is_attached_or_the_message_comes_back(model, terminal, project, sees):
    (project / "shot.png").write_bytes(PNG)
    model.on("", "Seen")
    async with terminal(settings={"model_info": {"openai/scripted": {"images": sees}}}) as user:
        await user.send("What is @shot.png?")
        if sees:
            await user.see("with 1 image", "Seen")
            assert b"data:image/png;base64" in model.requests[0].raw
        else:
            await user.see("takes none", "❯ What is @shot.png?")
            assert not model.requests


async def test_shift_tab_cycles_the_modes_but_never_into_bypass(model, terminal):
    async with terminal() as user:
        for mode in ("edit", "plan", "ask"):
            await user.press("shift+tab")
            await user.see(f"{mode} mode")
            assert user.session.mode == mode


async def test_scrolling_stays_put_and_a_drag_copies(model, terminal):
    model.on("", "\n".join(f"row {number}." for number in range(100)))
    async with terminal() as user:
        await user.send("Go")
        await user.see("row 99.")
        await user.press("pageup")
        await user.see("row 70.", "more below")
        await user.press("ctrl+home")
        await user.see("row 0.")
        y = user.screen.split("\n").index(user.line("row 1."))
        await user.pilot.mouse_down(offset=(3, y))
        await user.pilot.hover(offset=(7, y + 1))
        await user.pilot.mouse_up(offset=(7, y + 1))
        await user.until(lambda: user.app.clipboard.startswith("row 1.\n  row"))
        await user.press("ctrl+end")
        await user.see("row 99.")


async def test_without_a_terminal_it_says_what_to_do(cli):
    for options in ((), ("--model", "openai/x", "-C", ".")):
        done = await cli(*options)
        assert done.status == 2
        assert "needs a terminal" in done.err and "depute run" in done.err


async def test_no_escape_sequence_reaches_the_terminal_through_the_input(
    model, terminal, session, project
):
    (project / "note\x1b]0;title\x07.txt").touch()
    (project / "notes\u3000.md").touch()
    model.on("", "ok")
    async with session() as earlier:
        await earlier.run("From a \x1b[31mlog\r\nfile")
    async with terminal() as user:
        await user.until(lambda: user.app.composer.past)
        await user.press("up")
        assert user.app.composer.text == "From a log\nfile"
        await user.press("ctrl+c")
        await user.type("@note")
        await user.see("notes")
        assert len(user.app.completion.suggestions) == 1


async def test_an_input_that_is_taller_than_its_box_follows_the_cursor(model, terminal):
    async with terminal() as user:
        for number in range(9):
            await user.type(f"line{number}")
            await user.press("ctrl+j")
        await user.gone("line2")
        await user.type("漢" * 37)
        await user.type("字")
        await user.see("字")
