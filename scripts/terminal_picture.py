"""Makes docs/images/terminal.svg: the real terminal UI, during a run of a scripted model."""

import asyncio
import io
import re
import shutil
import tempfile
from pathlib import Path

from rich.console import Console
from rich.segment import Segment, Segments
from rich.terminal_theme import TerminalTheme

from depute.tui.app import Terminal

HERE = Path(__file__).resolve().parent
SIZE = 104, 31
MODEL = "script/scripted"
COLOURS = "1d2129 f47067 6bc46d daaa3f 6cb6ff dcbdfb 56d4dd d1d7e0 636e7b"
FILES = {
    "auth.py": "import time\n\nfrom settings import TTL\n\n\ndef expired(session):\n"
    "    return time.time() - session.started > TTL\n",
    "settings.py": "TTL = 30  # minutes\n",
    **{f"handlers/h{number}.py": "def handle(request): ...\n" for number in range(24)},
}


def as_svg(app):
    console = Console(width=SIZE[0], record=True, file=io.StringIO(), color_system="truecolor")
    for strip in app.screen._compositor.render_strips():
        console.print(Segments([*strip, Segment.line()]), end="")
    rgb = [tuple(bytes.fromhex(colour)) for colour in COLOURS.split()]
    theme = TerminalTheme(rgb[0], rgb[7], rgb[:8], [rgb[8], *rgb[1:8]])
    svg = console.export_svg(title="depute, with a scripted model", theme=theme, unique_id="t")
    svg = re.sub(r"(?s)@font-face \{.*?\}", "", svg)  # the reader's own font will do
    return svg.replace("Fira Code,", "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono',")


async def main(home):
    project = home / "shop"
    for name, text in FILES.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    shutil.copy(HERE / "terminal_picture.toml", project / "scripted")
    prices = {"model_info": {MODEL: {"input_usd": 3.0, "output_usd": 15.0}}}
    env = {"HOME": str(home), "PATH": "/usr/bin:/bin"}
    app = Terminal(workspace=project, model=MODEL, mode="edit", settings=prices, env=env)
    async with app.opened(), app.run_test(size=SIZE) as pilot:
        app.composer.show(
            "Sessions expire after 30 seconds, not 30 minutes. Find out why and fix it."
        )
        await pilot.press("enter")
        await pilot.pause(4)
        app.composer.show("Also cover a TTL of zero")
        await pilot.pause(0.3)
        (HERE.parent / "docs/images/terminal.svg").write_text(as_svg(app))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder).resolve()))
