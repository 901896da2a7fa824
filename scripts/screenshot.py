"""Makes docs/images/console.png from the demo, whose model is scripted.

python scripts/screenshot.py    (needs chromium on PATH)
"""

import asyncio
import os
import shutil
import tempfile
from pathlib import Path

from playwright.async_api import async_playwright, expect

from depute.cli.commands.demo import HERE, TASK
from depute.web.server import serving
from depute.web.site import Site

IMAGE = Path(__file__).parents[1] / "docs/images/console.png"


async def main(folder: str) -> None:
    workspace = shutil.copytree(HERE / "sample", Path(folder, "shop"))
    os.chdir(HERE)  # so that the model's name holds no path
    arguments = {"workspace": workspace, "model": "script/replies.toml", "mode": "edit"}
    site = Site(arguments, lambda warning: None)
    async with serving(site) as address, async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        size = {"width": 1280, "height": 720}
        page = await browser.new_page(viewport=size, device_scale_factor=1.5)
        await page.goto(f"{address}/#token={site.accounts.operator_token()}")
        await page.get_by_label("Describe a task").fill(TASK)
        await page.keyboard.press("Enter")
        await expect(page.get_by_text("Not tested")).to_be_visible(timeout=60_000)
        await expect(page.get_by_role("img", name="running")).to_have_count(0)
        await page.screenshot(path=IMAGE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"HOME": scratch, "DEPUTE_HOME": f"{scratch}/.depute"}
        asyncio.run(main(scratch))
