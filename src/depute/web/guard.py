"""What every request passes first: its host, its origin, its token and its size.

The console sends a bearer token, as any client does, and there are no cookies. So another
site has nothing to ride on, and nor has another program on a loopback port.
"""

from collections.abc import Iterable
from urllib.parse import urlsplit

import msgspec
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from depute.core.errors import DeputeError
from depute.web.accounts import Accounts

MAX_BODY = 1 << 20
LOOPBACK = ("127.0.0.1", "localhost", "::1")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types markdown"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


def refusal(error: HTTPException) -> Response:
    return JSONResponse({"detail": error.detail}, error.status_code, error.headers)


class Guard:
    def __init__(self, app: ASGIApp, accounts: Accounts, hosts: Iterable[str]) -> None:
        self._app, self._accounts = app, accounts
        self._hosts = {*LOOPBACK, *(host.lower() for host in hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_api = scope["path"].startswith("/api/")

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = b"cache-control", b"no-store" if is_api else b"no-cache"
                message["headers"] = [*message.get("headers", ()), *_HEADERS, caching]
            await send(message)

        app, headers = self._app, Headers(scope=scope)
        try:
            self._check_site(headers)
            if is_api:
                scope["state"] = self._identify(headers)
                receive = await _whole_body(receive)
                # It is JSON, whatever `curl -d` calls it.
                MutableHeaders(scope=scope)["content-type"] = "application/json"
        except HTTPException as error:
            app = refusal(error)
        except DeputeError as error:
            app = refusal(HTTPException(503, str(error)))
        await app(scope, receive, send_guarded)

    def _check_site(self, headers: Headers) -> None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        try:
            name = urlsplit(f"//{host}").hostname
        except ValueError:
            name = None
        if name not in self._hosts or "@" in host:
            raise HTTPException(403, "This server has another name. See --allow-host.")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            raise HTTPException(403, "Requests from other sites are refused.")

    def _identify(self, headers: Headers) -> dict[str, object]:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (user := self._accounts.identify(token := token.strip())):
            return {"user": user, "token": token}
        advice = (
            "Send a valid token as `Authorization: Bearer TOKEN`. `depute users add` makes one."
        )
        raise HTTPException(401, advice, {"www-authenticate": "Bearer"})


async def _whole_body(receive: Receive) -> Receive:
    """Counted as it comes, since a chunked body states no length."""
    body, more = bytearray(), True
    while more:
        message = await receive()
        body += message.get("body", b"")
        more = message.get("more_body", False)
        if len(body) > MAX_BODY:
            raise HTTPException(413, f"A request takes at most {MAX_BODY:,} bytes.")
    try:
        # Stricter than the framework's parser, which lets NaN and half surrogates in.
        msgspec.json.decode(body or b"0")
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise HTTPException(400, f"The body is not valid JSON: {error}") from None
    waiting: list[Message] = [{"type": "http.request", "body": bytes(body)}]

    async def replay() -> Message:
        return waiting.pop() if waiting else await receive()

    return replay
