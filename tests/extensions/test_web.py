"""Only this file's own loopback server is ever connected to. Names go to a fake resolver."""

import asyncio
import gzip
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from depute.core.config import Web
from depute.core.errors import Denied, ToolError
from depute.tools.web import PAGE_SIZE, WebFetch, WebSearch
from depute.tools.web.address import fetch_intent, is_public


@pytest.fixture
async def site():
    site = SimpleNamespace(pages={}, requests=[], lookups=[])

    async def answer(request):
        site.requests.append(request)
        if (page := site.pages.get(request.path)) == "silent":
            await asyncio.sleep(60)
        return web.Response(**(page or {"status": 404, "text": "Nothing here"}))

    async def resolve(host, port):
        site.lookups.append(host)
        return ["127.0.0.1"]

    app = web.Application()
    app.router.add_get("/{path:.*}", answer)
    async with TestServer(app, host="127.0.0.1") as server:
        site.port, site.resolve, site.fetch = server.port, resolve, WebFetch(resolve)
        site.url = f"http://docs.test:{server.port}"
        yield site


def redirect(target):
    return {"status": 302, "headers": {"Location": target}}


async def test_a_page_comes_back_as_markdown(site, run):
    html = """<html><head><meta charset="windows-1252"><title>Guide</title><style>p{}</style>
        <script>track()</script></head><body><h2>Café</h2><p>See <a href="../api">the_api</a>
        <img src="data:image/png;base64,AAAA" alt=""><pre>a  = 1\nb = 2</pre><ul><li>one</ul>"""
    site.pages["/v1/guide"] = {"body": html.encode("cp1252"), "content_type": "text/html"}
    outcome = await run.call(site.fetch, url=f"{site.url}/v1/guide")
    assert outcome.untrusted and outcome.text.startswith("# Guide\n\n## Café\n")
    assert f"[the_api]({site.url}/api)" in outcome.text
    assert "```\na  = 1\nb = 2\n```\n\n- one" in outcome.text
    assert "track" not in outcome.text and "AAAA" not in outcome.text


async def test_deeply_nested_html_keeps_its_text(site, run):
    site.pages["/"] = {"text": "<div>" * 2_000 + "deep", "content_type": "text/html"}
    assert (await run.call(site.fetch, url=site.url)).text == "deep"


async def test_a_page_too_slow_to_convert_keeps_its_text(site, run, monkeypatch):
    monkeypatch.setattr("depute.tools.web.markdown.MAX_CONVERSION", -1)
    site.pages["/"] = {"text": "<script>a</script><ol><li>b<li>c", "content_type": "text/html"}
    assert (await run.call(site.fetch, url=site.url)).text == "b\nc"


async def test_a_long_page_is_fetched_once_and_read_in_parts(site, run):
    site.pages["/"] = {"text": "a" * PAGE_SIZE + "the end"}
    first = await run.call(site.fetch, url=site.url)
    assert first.text.endswith(f"[7 more characters: continue with offset={PAGE_SIZE}]")
    assert (await run.call(site.fetch, url=site.url, offset=PAGE_SIZE)).text == "the end"
    assert len(site.requests) == 1


async def test_the_size_limit_counts_decompressed_bytes(site, run):
    body = gzip.compress(b"a" * 30_000_000, 1)
    site.pages["/"] = {"body": body, "headers": {"Content-Encoding": "gzip"}}
    outcome = await run.call(site.fetch, url=site.url, offset=4_999_999)
    assert outcome.text == "a\n[Only the first 5 MB were fetched.]"


async def test_failures_say_what_happened(site, run):
    site.pages = {"/zip": {"body": b"PK\0\0"}, "/loop": redirect("/loop"), "/slow": "silent"}
    missing = await run.call(site.fetch, url=f"{site.url}/missing")
    assert missing.is_error and missing.untrusted and "HTTP 404" in missing.text
    assert "is not text" in (await run.call(site.fetch, url=f"{site.url}/zip")).text
    with pytest.raises(ToolError, match="after 10 redirects"):
        await run.call(site.fetch, url=f"{site.url}/loop")
    with pytest.raises(ToolError, match=r"within 0\.1 s"):
        await run.call(WebFetch(site.resolve, timeout=0.1), url=f"{site.url}/slow")


async def test_a_name_that_leads_to_a_private_address_is_judged_again(site, run):
    run.refuses = lambda intent: intent.private
    with pytest.raises(Denied):
        await run.call(site.fetch, url=site.url)
    assert [intent.private for intent in run.intents] == [False, True] and not site.requests


async def test_the_connection_goes_to_the_address_that_was_judged(site, run):
    await run.call(site.fetch, url=site.url)
    assert site.lookups == ["docs.test"]
    assert site.requests[0].host == f"docs.test:{site.port}"


async def test_a_refused_domain_is_not_even_looked_up_after_a_redirect(site, run):
    site.pages["/"] = redirect(f"http://secret.leak.test:{site.port}/")
    run.refuses = lambda intent: "leak.test" in intent.url
    for url in (f"http://leak.test:{site.port}/", site.url):
        with pytest.raises(Denied):
            await run.call(site.fetch, url=url)
    assert site.lookups == ["docs.test"] and len(site.requests) == 1


async def test_each_hop_is_judged_by_its_own_address(site, run):
    inner = f"http://inner.test:{site.port}/admin"
    site.pages = {"/": redirect(inner), "/admin": {"text": "panel"}, "/f": redirect("ftp://a.test")}
    run.refuses = lambda intent: intent.private and intent.url == inner
    with pytest.raises(Denied):
        await run.call(site.fetch, url=site.url)
    assert [request.path for request in site.requests] == ["/"]
    run.refuses = lambda intent: False
    assert (await run.call(site.fetch, url=site.url)).text == f"[Redirected to {inner}]\npanel"
    with pytest.raises(ToolError, match="must start with http"):
        await run.call(site.fetch, url=f"{site.url}/f")


def test_which_addresses_are_public():
    private = """127.0.0.1 0.0.0.0 10.0.0.1 172.16.0.1 192.168.0.1 169.254.0.1 100.64.0.1 224.0.0.1
        192.0.0.192 :: ::1 fe80::1%eth0 fd00::1 fec0::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1
        64:ff9b::a00:1 2002:a00:1::"""
    assert [address for address in private.split() if is_public(address)] == []
    assert all(map(is_public, ["93.184.216.34", "2606:2800::1", "::ffff:93.184.216.34"]))


@pytest.mark.parametrize(
    "url",
    [
        *("file:///a", "docs.test/a", "http://", "http://a.test:port/", "http://a.test/\r\nX: 1"),
        *("http://good.test@bad.test/", "http://good.test\\.bad.test/", "http://a%2eb.test/"),
        *("http://2130706433/", "http://0x7f.1/", "http://127.1/", "http://0177.0.0.1/"),
    ],
)
def test_a_url_that_could_be_read_two_ways_is_refused(url):
    with pytest.raises(ToolError, match="Cannot fetch"):
        fetch_intent(url)


def test_rules_see_the_host_that_would_be_asked():
    assert fetch_intent("http://ｂａｄ。test/a").url == "http://bad.test/a"
    assert fetch_intent("http://[::1]:1/").private and fetch_intent("http://LOCALHOST./").private
    assert not fetch_intent("http://notlocalhost/").private


async def test_search_through_searxng(site, run):
    search = WebSearch(Web(searxng=f"http://127.0.0.1:{site.port}/"), {})
    hits = '{"results": [{"url": "https://a.test/", "title": "A", "content": "One\\ntwo"}, {}]}'
    site.pages["/search"] = {"text": hits}
    outcome = await run.call(search, query="a&format=csv 中")
    assert outcome.untrusted and outcome.text == "A\nhttps://a.test/\nOne two"
    assert dict(site.requests[0].query) == {"q": "a&format=csv 中", "format": "json"}
    for page, message in [({"status": 403}, "search.formats"), ({"text": "<p>"}, "no SearXNG")]:
        site.pages["/search"] = page
        with pytest.raises(ToolError, match=message):
            await run.call(search, query="a")


async def test_search_through_ddgs_with_a_mock_engine(run, monkeypatch):
    from ddgs.ddgs import DDGS
    from ddgs.results import TextResult

    hits = [TextResult(title="Trio", href="https://trio.test/", body="About trio")]
    engine = SimpleNamespace(name="mock", provider="mock", search=lambda query, **_: hits)
    monkeypatch.setattr(DDGS, "_get_engines", lambda *_: [engine])
    search = WebSearch(Web(), {})
    assert (await run.call(search, query="trio")).text == "Trio\nhttps://trio.test/\nAbout trio"
    hits.clear()
    with pytest.raises(ToolError, match="gave nothing"):
        await run.call(search, query="trio")
