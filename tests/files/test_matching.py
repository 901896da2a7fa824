import regex
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from depute.workspace import textfile
from depute.workspace.matching import Pattern

PARTS = r"a b ab B . * + ? {0} {2} | ( ) (?: (a|b) [ab] [^a] \s \. \b ^ $ (?!b) \x61"


@settings(max_examples=1000, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.sampled_from(PARTS.split()), min_size=1, max_size=5).map("".join),
    st.lists(st.text("abB. ", max_size=5), min_size=1, max_size=12),
    st.integers(0, 3),
    st.booleans(),
)
def test_the_shortcuts_agree_with_matching_each_line(put, monkeypatch, text, lines, context, fold):
    monkeypatch.setattr(textfile, "BLOCK", 16)
    try:
        plain = regex.compile(text, regex.IGNORECASE * fold)
    except regex.error:
        assume(False)
    hits = [n for n, line in enumerate(lines, 1) if plain.search(line)]
    expected = [
        (n, line, n in hits)
        for n, line in enumerate(lines, 1)
        if any(abs(n - hit) <= context for hit in hits)
    ]
    path = put("f", "".join(f"{line}\r\n" for line in lines))
    assert list(Pattern(text, fold).lines(str(path), context, lambda: False)) == expected
