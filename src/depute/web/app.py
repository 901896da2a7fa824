"""The application: routes, the console's files, errors as statuses, and the OpenAPI document."""

from collections.abc import Iterable
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.utils import get_openapi
from fastapi.responses import FileResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from depute.core.errors import Conflict, DeputeError, JournalError, UsageError
from depute.core.text import one_line
from depute.sdk.agents.manager import UnknownAgent
from depute.web.channel import Channels
from depute.web.driver import Driver
from depute.web.guard import Guard, refusal
from depute.web.routes import account, agents, dashboard, runs, sessions, settings
from depute.web.routing import Problem
from depute.web.site import Site

STATIC = Path(__file__).with_name("static")
ROUTES = [module.routes for module in (agents, sessions, runs, dashboard, settings, account)]
_STATUSES = (UnknownAgent, 404), (Conflict, 409), (UsageError, 400), (JournalError, 503)
_PROBLEMS = {
    400: "The request cannot be carried out as it stands",
    401: "No valid token",
    403: "The user lacks a permission, or the Host or Origin is foreign",
    404: "It does not exist, or belongs to another user",
    409: "A name is taken, a version is stale, or the session's state forbids it",
    413: "The body is over 1 MiB",
    422: "A field has the wrong shape",
    429: "The user has too many sessions running",
    503: "The journal cannot be used, or the server is stopping",
}


def build_app(site: Site, driver: Driver, channels: Channels, hosts: Iterable[str]) -> Guard:
    # The framework's own documentation pages load from a CDN.
    app = FastAPI(docs_url=None, redoc_url=None, redirect_slashes=False)
    app.state.site, app.state.driver, app.state.channels = site, driver, channels
    for routes in ROUTES:
        app.include_router(routes.router)
    app.mount("/static", StaticFiles(directory=STATIC))
    app.add_route("/", lambda request: FileResponse(STATIC / "index.html"), include_in_schema=False)
    for kind in (DeputeError, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    app.openapi = cache(partial(_document, app))  # type: ignore[method-assign]
    return Guard(app, site.accounts, hosts)


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        where = str((first["loc"][1:] or first["loc"])[0])  # the rest may name a Python type
        return refusal(HTTPException(422, f"{one_line(where)}: {first['msg']}."))
    status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 409)
    return refusal(HTTPException(status, str(error)))


def _document(app: FastAPI) -> dict[str, Any]:
    """The framework describes the requests, and msgspec the answers."""
    document = get_openapi(title="depute", version=version("depute"), routes=app.routes)
    answers = {name: each for routes in ROUTES for name, each in routes.answers.items()}
    types = {kind for each in answers.values() for kind in each.values()}
    described = [Problem, *types - {None, StreamingResponse}]
    schemas, components = msgspec.json.schema_components(
        described, ref_template="#/components/schemas/{name}"
    )
    content: dict[Any, Any] = {None: {}, StreamingResponse: {"text/event-stream": {}}}
    for kind, schema in zip(described, schemas, strict=True):
        content[kind] = {"application/json": {"schema": schema}}
    document["components"]["schemas"] |= components
    document["components"]["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
    for operation in (each for path in document["paths"].values() for each in path.values()):
        found = [(s, "Success", kind) for s, kind in answers[operation["operationId"]].items()]
        found += [(status, meaning, Problem) for status, meaning in _PROBLEMS.items()]
        operation["responses"] = {
            str(status): {"description": meaning, "content": content[kind]}
            for status, meaning, kind in found
        }
    return document
