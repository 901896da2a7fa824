"""WebFetch and WebSearch. What does their work is imported on the first call."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from depute.core.config import Web
from depute.core.errors import ToolError
from depute.core.text import one_line
from depute.core.tool import Action, Caller, Intent, Outcome, Permit, Tool

if TYPE_CHECKING:
    from depute.tools.web.address import Resolve

PAGE_SIZE = 20_000  # characters in one result
MAX_QUERY = 500
_KEPT_PAGES = 16


class FetchArguments(Struct):
    url: str
    offset: int = 0


class WebFetch(Tool[FetchArguments]):
    name = "WebFetch"
    description = "Get a web page as Markdown."
    arguments = FetchArguments

    def __init__(self, resolve: "Resolve | None" = None, timeout: float = 30.0) -> None:
        self._resolve = resolve
        self._timeout = timeout
        self._long_pages: dict[tuple[str, str], str] = {}  # by run and URL, oldest first

    def prepare(self, arguments: FetchArguments, caller: Caller) -> Action:
        from depute.tools.web.address import fetch_intent

        intent = fetch_intent(arguments.url.strip())
        key, offset = (caller.id, intent.url), max(arguments.offset, 0)

        async def run(permit: Permit) -> Outcome:
            from depute.tools.web.fetch import fetch

            # Later parts come from the text that the first came from, so that none is skipped.
            text = self._long_pages.pop(key, None)
            if text is None or not offset:
                page = await fetch(intent, caller, self._resolve, self._timeout)
                if page.is_error or page.images:
                    return page
                text = page.text
            if len(text) > PAGE_SIZE:
                self._long_pages[key] = text
                if len(self._long_pages) > _KEPT_PAGES:
                    del self._long_pages[next(iter(self._long_pages))]
            return Outcome(_part(text, offset), untrusted=True)

        return Action(intent, run)


def _part(text: str, offset: int) -> str:
    if offset and offset >= len(text):
        raise ToolError(f"The page ends at offset {len(text)}.")
    if (end := offset + PAGE_SIZE) >= len(text):
        return text[offset:] or "The page has no text."
    return f"{text[offset:end]}\n[{len(text) - end} more characters: continue with offset={end}]"


class SearchArguments(Struct):
    query: str


class WebSearch(Tool[SearchArguments]):
    name = "WebSearch"
    description = "Search the web."
    arguments = SearchArguments

    def __init__(self, config: Web, env: Mapping[str, str]) -> None:
        self._config = config
        self._env = env

    def prepare(self, arguments: SearchArguments, caller: Caller) -> Action:
        if not 0 < len(query := arguments.query.strip()) <= MAX_QUERY:
            raise ToolError(f"A query has 1 to {MAX_QUERY} characters.")

        async def run(permit: Permit) -> Outcome:
            from depute.tools.web.search import search

            return Outcome(await search(query, self._config.searxng, self._env), untrusted=True)

        return Action(Intent(self.name, "search", one_line(query)), run)


def web_tools(config: Web, env: Mapping[str, str]) -> list[Tool[Any]]:
    return [WebFetch(), WebSearch(config, env)]
