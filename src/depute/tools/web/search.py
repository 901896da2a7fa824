"""Web search, through the user's SearXNG or else the ddgs library."""

import asyncio
from collections.abc import Mapping

import aiohttp
import msgspec

from depute.core.errors import ToolError
from depute.core.text import one_line
from depute.models.providers import proxy_for
from depute.tools.web.fetch import read_capped

MAX_RESULTS = 8
TIMEOUT = 30.0


class _Hit(msgspec.Struct):
    url: str | None = None
    title: str | None = None
    content: str | None = None


class _Page(msgspec.Struct):
    results: list[_Hit]
    unresponsive_engines: list[object] = []


async def search(query: str, searxng: str | None, env: Mapping[str, str]) -> str:
    try:
        async with asyncio.timeout(TIMEOUT):
            if searxng:
                hits = await _ask_searxng(searxng, query, proxy_for(searxng, env))
            else:
                proxy = proxy_for("https://duckduckgo.com", env)
                hits = await asyncio.to_thread(_ask_ddgs, query, proxy)
    except TimeoutError:
        raise ToolError(f"The search got no answer within {TIMEOUT:g} s.") from None
    entries = [
        f"{one_line(hit.title or '', 200)}\n{hit.url[:2_000]}\n{one_line(hit.content or '', 400)}"
        for hit in hits
        if hit.url
    ]
    return "\n\n".join(entry.strip() for entry in entries[:MAX_RESULTS]) or "No results."


async def _ask_searxng(base: str, query: str, proxy: str | None) -> list[_Hit]:
    url = base.rstrip("/").removesuffix("/search") + "/search"
    try:
        async with (
            aiohttp.ClientSession() as session,
            session.get(url, params={"q": query, "format": "json"}, proxy=proxy) as reply,
        ):
            if reply.status != 200:
                hint = " Add json to search.formats in its settings.yml." * (reply.status == 403)
                raise ToolError(f"SearXNG answered HTTP {reply.status}.{hint}")
            page = msgspec.json.decode(await read_capped(reply), type=_Page)
    except aiohttp.ClientError as error:
        raise ToolError(f"Cannot reach the SearXNG set in [web]: {type(error).__name__}") from None
    except msgspec.DecodeError:
        raise ToolError("The address set as searxng in [web] gave no SearXNG results.") from None
    if not page.results and page.unresponsive_engines:
        raise ToolError("SearXNG found nothing, and some of its engines did not answer.")
    return page.results


def _ask_ddgs(query: str, proxy: str | None) -> list[_Hit]:
    from ddgs import DDGS
    from ddgs.exceptions import DDGSException

    try:
        found = DDGS(proxy=proxy).text(query, max_results=MAX_RESULTS)
    except DDGSException as error:
        # It says "No results found." too when every engine turned the request away.
        raise ToolError(
            f"The search gave nothing ({one_line(str(error), 200)}). "
            "Either nothing matches, or the search engines cannot be used from here."
        ) from None
    return [_Hit(hit.get("href"), hit.get("title"), hit.get("body")) for hit in found]
