"""Where a URL leads, and whether that is on the public internet."""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Awaitable, Callable, Sequence
from urllib.parse import urlsplit

from yarl import URL

from depute.core.errors import ToolError
from depute.core.text import one_line
from depute.core.tool import Intent

MAX_URL = 8_000

Resolve = Callable[[str, int], Awaitable[Sequence[str]]]  # a host and port to its addresses

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
_PROTOCOL_USE = ipaddress.ip_network("192.0.0.0/24")  # older Pythons call most of it global


def fetch_intent(text: str) -> Intent:
    """What can be said of a URL without a look-up, which would already carry its name out."""
    try:
        if len(text) > MAX_URL or not text.isprintable():
            raise ValueError(f"it has control characters, or more than {MAX_URL} characters")
        url, written = URL(text), urlsplit(text)
        if url.scheme not in ("http", "https") or not (host := url.raw_host):
            raise ValueError("it must start with http:// or https:// and a host")
        if "@" in written.netloc:
            raise ValueError("it must not hold a user name or password")
        literal = _literal(host)
    except ValueError as error:
        raise ToolError(f"Cannot fetch {one_line(text, 200)}: {error}.") from None
    if written.hostname != host:
        text = str(url)  # rules must judge the host that is really asked
    private = not is_public(host) if literal else f".{host}".rstrip(".").endswith(".localhost")
    return Intent("WebFetch", "fetch", one_line(text, 200), url=text, private=private)


async def addresses_of(url: URL, resolve: Resolve | None) -> Sequence[str]:
    assert url.raw_host and url.port is not None
    if _literal(url.raw_host):
        return [url.raw_host]
    return await (resolve or _ask_system)(url.raw_host, url.port)


def is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        if address in _NAT64:
            return is_public(str(ipaddress.IPv4Address(address.packed[-4:])))
        if inner := address.ipv4_mapped or address.sixtofour:
            return is_public(str(inner))
        return address.is_global and address in _GLOBAL_UNICAST
    return address.is_global and not address.is_multicast and address not in _PROTOCOL_USE


def _literal(host: str) -> bool:
    """Whether a host is an address. Spellings such as 0x7f.1 or 2130706433 raise ValueError."""
    if ":" in host or re.search(r"(?i)(^|\.)(\d+|0x[\da-f]*)\.?$", host):
        ipaddress.ip_address(host)
        return True
    if not re.fullmatch(r"(?a)([\w-]{1,63}\.)*[\w-]{1,63}\.?", host):
        raise ValueError("its host is not a valid name")
    return False


async def _ask_system(host: str, port: int) -> Sequence[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))
