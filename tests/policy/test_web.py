import pytest

from depute.core.grant import MODES


def test_the_mode_table(gate):
    def actions(ask):
        return " ".join(ask(gate(mode)).action for mode in MODES)

    assert actions(lambda it: it.fetch("https://a.test/")) == "ask ask ask allow"
    assert actions(lambda it: it.call("WebSearch", "search")) == "allow allow allow allow"
    assert actions(lambda it: it.call("mcp__s__get", "query")) == "allow allow allow allow"
    assert actions(lambda it: it.call("mcp__s__put", "act")) == "deny ask ask allow"


@pytest.mark.parametrize(
    ("url", "action"),
    [
        ("https://docs.test/a", "allow"),
        ("https://DOCS.test./a", "allow"),
        ("https://x.wiki.test/", "allow"),
        ("https://sub.docs.test/", "ask"),
        ("https://docs.test.other.test/", "ask"),
        ("https://docs.test@other.test/", "ask"),
        ("https://bad.wiki.test/", "deny"),
        ("https://a.BAD.wiki.test:8443/", "deny"),
        ("https://other.test\\@docs.test/", "deny"),
        ("https://[", "deny"),
    ],
)
def test_domain_rules(gate, url, action):
    allow = ["WebFetch(domain:docs.test)", "WebFetch(domain:*.wiki.test)"]
    assert gate(allow=allow, deny=["WebFetch(domain:bad.wiki.test)"]).fetch(url).action == action


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "[::1]"])
def test_a_private_address_needs_a_rule_that_names_it(gate, host):
    url, rule = f"http://{host}:3000/", f"WebFetch(domain:{host})"
    verdict = gate("bypass", allow=["WebFetch", "WebFetch(domain:*)"]).fetch(url, private=True)
    assert verdict.action == "deny"
    assert rule in verdict.reason
    assert gate(allow=[rule]).fetch(url, private=True).action == "allow"
    other_port = f"WebFetch(domain:{host}:4000)"
    assert gate(allow=[other_port]).fetch(url, private=True).action == "deny"


@pytest.mark.parametrize(("mode", "action"), [("edit", "ask"), ("bypass", "allow")])
def test_after_untrusted_text_whatever_could_carry_data_out_asks(gate, mode, action):
    allow = ["WebFetch", "mcp__s", "BashHost", "Bash"]
    it = gate(mode, allow=allow)
    it.policy.note_urls("See [this](https://a.test/page_(one)), or https://a.test/two.")
    carriers = [
        lambda **how: it.fetch("https://a.test/two?data=1", **how),
        lambda **how: it.call("mcp__s__put", "act", **how),
        lambda **how: it.run("curl a.test", access="network", **how),
        lambda **how: it.run("make", access="host", **how),
        lambda **how: gate(mode, allow=allow, sandbox=False).run("make", **how),
        lambda **how: gate(mode, allow=allow, networked=True).run("make", **how),
    ]
    for carrier in carriers:
        assert carrier().action == "allow"
        assert (carrier(untrusted=True).action, carrier(untrusted=True).rules) == (action, ())
    for url in ("https://a.test/page_(one)", "https://a.test/two#top"):
        assert it.fetch(url, untrusted=True).action == "allow"
    assert it.run("make", untrusted=True).action == "allow"
