"""Names with descriptions, cut to fit a prompt, and ranked search for those that do not fit."""

import math
import re
from collections.abc import Sequence

from depute.core.text import one_line

Entry = tuple[str, str]  # a name and its description


def bounded_listing(entries: Sequence[Entry], budget: int, more: str) -> str:
    """At most about `budget` bytes. Descriptions shrink first; then the end of the list goes.

    `more` is the last line in that case, with a {} for how many were left out.
    """
    lines: list[str] = []
    for width in (1200, 400, 200, 120):
        lines, size = [], 0
        for name, description in entries:
            line = _inert(f"- {name}: {one_line(description, width)}".removesuffix(": "))
            if (size := size + len(line.encode(errors="replace")) + 1) > budget:
                break
            lines.append(line)
        else:
            return "\n".join(lines)
    return "\n".join([*lines, more.format(len(entries) - len(lines))])


def _inert(line: str) -> str:
    """A description cannot close the tag that the listing stands in."""
    return line.replace("</agents", "<\\/agents").replace("</skills", "<\\/skills")


def rank(entries: Sequence[Entry], query: str, limit: int) -> list[int]:
    """Indexes of the best matches, best first. Rare words, and words of the name, count most."""
    wanted = list(dict.fromkeys(_terms(query[:1000])))[:50]
    if not wanted:
        return list(range(min(limit, len(entries))))
    texts = [(name.casefold(), description.casefold()) for name, description in entries]
    scores = [100.0 * (name == query.strip().casefold()) for name, _ in texts]
    for term in wanted:
        # A term matches at the start of a word; a very short one must be the whole word.
        pattern = re.escape(term)
        if term.isascii():
            pattern = rf"(?<![a-z0-9]){pattern}" + (r"(?![a-z0-9])" if len(term) < 3 else "")
        search = re.compile(pattern).search
        hits = {
            at: 3.0 if search(name) else 1 / (1 + len(description) / 2000)
            for at, (name, description) in enumerate(texts)
            if (term in name and search(name)) or (term in description and search(description))
        }
        for at, weight in hits.items():
            scores[at] += weight * math.log(1 + len(texts) / len(hits))
    matches = (at for at, score in enumerate(scores) if score)
    return sorted(matches, key=lambda at: -scores[at])[:limit]


def _terms(query: str) -> list[str]:
    terms = []
    for word in re.findall(r"[\u2e80-\u9fff]+|[^\W_\u2e80-\u9fff]+[+#]*", query.casefold()):
        if "\u2e80" <= word[0] <= "\u9fff":  # written without spaces, so matched in pairs
            terms += [word[at : at + 2] for at in range(max(1, len(word) - 1))]
        else:
            terms.append(re.sub(r"(?<=\w{4})(ing|ers?|ed|ies|es|s|y|e)$", "", word))
    return terms
