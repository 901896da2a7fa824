"""The connections and rate gates that all sessions on an event loop share."""

import asyncio
import resource
from collections.abc import Callable
from contextlib import suppress

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from depute.models.failures import Failure, refusal
from depute.models.gate import RateGate
from depute.models.providers import Endpoint
from depute.models.reader import Reader

CONNECT_SECONDS = 10.0
MAX_REPLY_BYTES = 256 << 20
MAX_ERROR_BYTES = 16 << 10
PARTS_AT_ONCE = 64  # messages in one write, since copying megabytes at a time is slow
OPEN_FILES = 10_240  # the most that macOS grants by default


class _Pool:
    def __init__(self) -> None:
        self.users = 0
        self.gates: dict[str, RateGate] = {}
        self.http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
        )


_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}


def _connections_allowed() -> int:
    """Half of the files that the process may open, once that limit is raised."""
    soft, hard = (
        OPEN_FILES if limit == resource.RLIM_INFINITY else limit
        for limit in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    if soft < (wanted := min(hard, OPEN_FILES)):
        with suppress(ValueError, OSError):
            ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, ceiling))
            soft = wanted
    return soft // 2


class _Body(aiohttp.Payload):
    """Joined only while it is written, so a waiting request holds no copy of its prompt."""

    _autoclose = True

    def __init__(self, parts: list[bytes], stall: float) -> None:
        super().__init__(parts, content_type="application/json")
        self._size: int = sum(map(len, parts))
        self._stall = stall

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return b"".join(self._value).decode(encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        if self._size < 1 << 16:
            await writer.write(b"".join(self._value))
            return
        async with asyncio.timeout(self._stall):  # aiohttp's clock starts after the upload
            for at in range(0, len(self._value), PARTS_AT_ONCE):
                await writer.write(b"".join(self._value[at : at + PARTS_AT_ONCE]))


class Route:
    """The way to one endpoint."""

    def __init__(self, endpoint: Endpoint, path: str, headers: dict[str, str]) -> None:
        self._loop = asyncio.get_running_loop()
        self._pool = _pools.get(self._loop) or _pools.setdefault(self._loop, _Pool())
        self._pool.users += 1
        if endpoint.address not in self._pool.gates:
            self._pool.gates[endpoint.address] = RateGate(endpoint.slots or _connections_allowed())
        self.gate = self._pool.gates[endpoint.address]
        self._endpoint = endpoint
        self._url = URL(endpoint.url_of(path))
        self._headers = {"User-Agent": "depute", **headers}
        self._timeout = aiohttp.ClientTimeout(
            sock_connect=CONNECT_SECONDS, sock_read=endpoint.stall
        )

    async def aclose(self) -> None:
        self._pool.users -= 1
        if not self._pool.users:
            del _pools[self._loop]
            await self._pool.http.close()

    async def stream(self, parts: list[bytes], reader: Reader, heard: Callable[[], None]) -> None:
        """One attempt. `heard` is called after each batch of events. Raises Failure."""
        endpoint, response = self._endpoint, None
        try:
            async with self._pool.http.post(
                self._url,
                data=_Body(parts, endpoint.stall),
                headers=self._headers,
                proxy=endpoint.proxy,
                timeout=self._timeout,
                allow_redirects=False,  # a redirect would take the key elsewhere
            ) as response:
                if response.status != 200:
                    raise refusal(response.status, await _start_of(response), response.headers)
                await _read_events(response, reader, heard)
        except aiohttp.ClientHttpProxyError as error:
            raise Failure("unreachable", f"the proxy answered HTTP {error.status}") from None
        except aiohttp.ClientConnectorError as error:
            via = "the proxy: " if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
            refused = isinstance(error.os_error, ConnectionRefusedError)
            cause = "connection refused" if refused else error.os_error.strerror or error.os_error
            raise Failure("unreachable", f"{via}{cause}") from None
        except aiohttp.ConnectionTimeoutError:
            raise Failure("unreachable", f"no connection in {CONNECT_SECONDS:g} s") from None
        except TimeoutError:
            if not reader.whole:
                raise Failure("stalled", f"nothing arrived for {endpoint.stall:g} s") from None
        except (aiohttp.ClientError, OSError) as error:
            if not reader.whole:
                detail = f"the connection broke ({type(error).__name__})"
                raise Failure("dropped" if response is None else "broken", detail) from None
        except ValueError as error:  # aiohttp will not build it, as with both a password and a key
            raise Failure("fatal", str(error)) from None


async def _start_of(response: aiohttp.ClientResponse) -> bytes:
    body = b""
    with suppress(aiohttp.ClientError, OSError):
        while len(body) < MAX_ERROR_BYTES and (data := await response.content.read(4096)):
            body += data
    return body


async def _read_events(
    response: aiohttp.ClientResponse, reader: Reader, heard: Callable[[], None]
) -> None:
    content, rest, start = response.content, bytearray(), b""
    while not reader.ended:
        data = await content.readany()
        if content.total_bytes > MAX_REPLY_BYTES:
            raise Failure("fatal", f"the reply is longer than {MAX_REPLY_BYTES >> 20} MiB")
        start = start or data[:400]
        rest += data
        if b"\n" in data or not data:
            lines = bytes(rest).split(b"\n")
            rest[:] = lines.pop() if data else b""
            reader.read(lines)
            heard()
        if not data:
            break
    if not reader.whole:
        if reader.begun or not start or response.content_type == "text/event-stream":
            raise Failure("broken", "the stream ended before the reply did")
        failure = refusal(None, start, response.headers)
        raise Failure("fatal", f"the answer is not an event stream: {failure.detail}")
    if not content.is_eof():  # only a response that was read to its end frees its connection
        async with asyncio.timeout(0.25):
            await content.read(4096)
