"""Starting and stopping. A stop interrupts the sessions, and the next start resumes them."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn

from depute.core.errors import UsageError
from depute.web.app import build_app
from depute.web.channel import Channels
from depute.web.driver import Driver
from depute.web.site import Site


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the caller decides when to stop


@asynccontextmanager
async def serving(
    site: Site, host: str = "127.0.0.1", port: int = 0, names: Iterable[str] = ()
) -> AsyncIterator[str]:
    """Serve for the block, and give the address. `names` are more names for the Host check."""
    async with site.history:
        await (driver := Driver(site)).check()
        listener = _listen(host, port)
        channels = Channels(site.history.journal, driver)
        config = uvicorn.Config(
            build_app(site, driver, channels, [host, *names]),
            lifespan="off",
            ws="none",
            log_level="warning",
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=2,
        )
        server = _Server(config)
        await driver.resume_all()
        task = asyncio.create_task(server.serve([listener]))
        try:
            name = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
            yield f"http://{f'[{name}]' if ':' in name else name}:{listener.getsockname()[1]}"
        finally:
            while not (server.started or task.done()):
                await asyncio.sleep(0.01)
            server.should_exit = True
            await driver.aclose()
            channels.close()
            await task
            await driver.aclose()  # whatever a last request opened


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError, TypeError) as error:
        why = str(error).rstrip(".")
        raise UsageError(f"Cannot listen on {host}, port {port}: {why}. See --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener
