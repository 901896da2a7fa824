"""Getting one page, with every hop judged by the gate."""

import asyncio
import socket
from collections.abc import Sequence

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from msgspec import Struct
from msgspec.structs import replace
from yarl import URL

from depute.core.errors import ToolError
from depute.core.text import clip, one_line
from depute.core.tool import Caller, Intent, Outcome
from depute.tools.web.address import Resolve, addresses_of, fetch_intent, is_public

MAX_BYTES = 5_000_000  # after decompression
MAX_REDIRECTS = 10
_HEADERS = {
    "User-Agent": "Mozilla/5.0 (compatible; depute)",
    "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8",
}


class Response(Struct):
    status: int
    location: str | None
    media_type: str
    charset: str | None
    body: bytes  # one byte over MAX_BYTES says that there was more


class _Pinned(AbstractResolver):
    """Gives the addresses that were judged. A second look-up could give others."""

    def __init__(self, addresses: Sequence[str]) -> None:
        self._addresses = addresses

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in self._addresses
        ]

    async def close(self) -> None:
        pass


async def fetch(intent: Intent, caller: Caller, resolve: Resolve | None, timeout: float) -> Outcome:
    """The gate has passed `intent`. Time spent waiting for an approval does not count."""
    asked = intent.url
    cookies = aiohttp.CookieJar()  # some sites redirect to themselves to set one
    for _ in range(MAX_REDIRECTS + 1):
        url = URL(intent.url)
        try:
            async with asyncio.timeout(timeout):
                addresses = await addresses_of(url, resolve)
            if not intent.private and not all(map(is_public, addresses)):
                await caller.permit(replace(intent, private=True))
            response = await _get(url, addresses, cookies, timeout)
            if response.location is None:
                return await asyncio.to_thread(_outcome, response, intent.url, asked)
            target = str(url.join(URL(response.location)))
        except TimeoutError:
            raise ToolError(f"{url.host} did not answer in full within {timeout:g} s.") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            # The message may quote what the server sent.
            problem = f"Cannot fetch {intent.summary}: {one_line(str(error), 300)}"
            return Outcome(problem, is_error=True, untrusted=True)
        intent = fetch_intent(target)
        await caller.permit(intent)
    raise ToolError(f"Gave up on {one_line(asked, 200)} after {MAX_REDIRECTS} redirects.")


async def _get(
    url: URL, addresses: Sequence[str], cookies: aiohttp.CookieJar, timeout: float
) -> Response:
    connector = aiohttp.TCPConnector(resolver=_Pinned(addresses))
    async with (
        asyncio.timeout(timeout),
        aiohttp.ClientSession(connector=connector, cookie_jar=cookies) as session,
        session.get(url, headers=_HEADERS, allow_redirects=False) as reply,
    ):
        moved = reply.status in (301, 302, 303, 307, 308)
        location = reply.headers.get("Location") if moved else None
        body = b"" if location else await read_capped(reply)
        return Response(reply.status, location, reply.content_type, reply.charset, body)


async def read_capped(reply: aiohttp.ClientResponse) -> bytes:
    try:
        return await reply.content.readexactly(MAX_BYTES + 1)
    except asyncio.IncompleteReadError as whole:
        return whole.partial


def _outcome(response: Response, url: str, asked: str) -> Outcome:
    from depute.tools.web.markdown import to_text

    body, kind = response.body, response.media_type
    text = to_text(body[:MAX_BYTES], kind, response.charset, url)
    if response.status >= 300:
        problem = f"HTTP {response.status} from {url}\n{clip(text or '', 1_000)}".strip()
        return Outcome(problem, is_error=True, untrusted=True)
    if text is None:
        return Outcome(f"{url} is not text ({one_line(kind)}).", is_error=True, untrusted=True)
    if len(body) > MAX_BYTES:
        text += f"\n[Only the first {MAX_BYTES // 1_000_000} MB were fetched.]"
    return Outcome(text if url == asked else f"[Redirected to {url}]\n{text}", untrusted=True)
