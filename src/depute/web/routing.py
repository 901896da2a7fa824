"""Routes that each name their permission, take Pydantic models and answer with Structs."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel, ConfigDict
from starlette.exceptions import HTTPException

from depute.sdk.history.sessions import History
from depute.web.accounts import Permission, User
from depute.web.channel import Channels
from depute.web.driver import Driver
from depute.web.site import Site

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Problem(msgspec.Struct):
    detail: str


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Context:
    """What a route works with."""

    def __init__(self, request: Request) -> None:
        self.user: User = request.state.user
        self.token: str = request.state.token
        self.site: Site = request.app.state.site
        self.driver: Driver = request.app.state.driver
        self.channels: Channels = request.app.state.channels
        self.history: History = self.site.history

    def require(self, permission: Permission, what: str = "This") -> None:
        if not self.user.may(permission):
            raise HTTPException(403, f"{what} takes the {permission} permission.")


class Page(msgspec.Struct):
    limit: int
    offset: int

    @property
    def end(self) -> int:
        return self.offset + self.limit

    def of(self, rows: Sequence[T]) -> tuple[list[T], int | None]:
        """Its share of rows that start at offset 0, and the next page's offset, if any."""
        return list(rows[self.offset : self.end]), self.end if len(rows) > self.end else None


# Async, or the framework would hand each to a thread.
async def _context(request: Request) -> Context:
    """Every route takes this, so its permission is checked before its fields are."""
    ctx = Context(request)
    if permission := request.scope["route"].openapi_extra["x-permission"]:
        ctx.require(permission)
    return ctx


async def _page(
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> Page:
    return Page(limit, offset)


Ctx = Annotated[Context, Depends(_context)]
Paged = Annotated[Page, Depends(_page)]
Text = Annotated[str, Query(max_length=1000)]


class Routes:
    def __init__(self, tag: str) -> None:
        self.router = APIRouter(prefix="/api", tags=[tag])
        self.answers: dict[str, dict[int, Any]] = {}  # by operation and status, for OpenAPI

    def __call__(
        self,
        route: str,
        permission: Permission | None,
        status: int = 200,
        answers: dict[int, Any] | None = None,
    ) -> Callable[[F], F]:
        """`route` is as `GET /agents`. With no permission, any valid token will do.

        A function that is not async reads or writes files, and gets a thread.
        """
        method, path = route.split()

        def register(function: F) -> F:
            is_async = inspect.iscoroutinefunction(function)

            @wraps(function)
            async def endpoint(**given: Any) -> Response:
                work = function(**given) if is_async else asyncio.to_thread(function, **given)
                result = await work
                return result if isinstance(result, Response) else answer(result, status)

            del endpoint.__wrapped__  # or the framework would judge it by `function`
            signature = inspect.signature(function)
            vars(endpoint)["__signature__"] = signature
            self.answers[function.__name__] = answers or {status: signature.return_annotation}
            self.router.add_api_route(
                path,
                endpoint,
                methods=[method],
                status_code=status,
                response_model=None,
                operation_id=function.__name__,
                openapi_extra={"x-permission": permission, "security": [{"bearer": []}]},
            )
            return function

        return register


def answer(result: object, status: int) -> Response:
    if result is None:
        return Response(status_code=status)
    try:
        body = msgspec.json.encode(result)
    except UnicodeEncodeError:  # a file's name that is not text
        import json

        body = json.dumps(msgspec.to_builtins(result)).encode()
    return Response(body, status, media_type="application/json")
