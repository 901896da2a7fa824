"""A command line's syntax tree: the words in it, and where it cannot be trusted."""

import re
from functools import cache
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from depute.policy.commands.words import ANY, PIPE, SOME, Words

LOST_DASH = " - "  # the grammar skips the dash of `python - <<EOF`
_ONE_LINE = ("command", "redirect", "redirected_statement", "assignment", "assignments")
_FORMS = {
    "simple_expansion": r"\s*\$(?:\w+|[@*#?$!-])",
    "file_descriptor": r"\d+",
}
_UNREADABLE = "a word in it cannot be read"
_SUBSTITUTION = "it holds a substitution that cannot be followed"


@cache
def _bash() -> Language:
    return Language(tree_sitter_bash.language())


class Source:
    def __init__(self, command: str) -> None:
        self._bytes = command.encode(errors="replace")

    def parse(self) -> Node:
        return Parser(_bash()).parse(self._bytes).root_node

    def text(self, node: Node) -> str:
        return self.between(node.start_byte, node.end_byte)

    def between(self, start: int, end: int) -> str:
        return self._bytes[start:end].decode(errors="replace")

    def words(self, nodes: list[Node]) -> Words:
        """Nodes that touch are one word."""
        texts: list[str] = []  # with every quoted character escaped
        end = None
        for node in nodes:
            pieces = node.children if node.type == "concatenation" else [node]
            start = texts.pop() if node.start_byte == end else ""
            texts.append(start + "".join(map(self._piece, pieces)))
            end = node.end_byte
        return tuple(re.sub(r"(?s)\\(.)", r"\1", _mark_patterns(text)) for text in texts)

    def doubt(self, node: Node) -> str | None:
        """Why bash may read this node differently from the grammar."""
        kind = node.type
        if kind in ("heredoc_body", "string"):
            expands = kind == "string" or not self._is_quoted(node)
            return _SUBSTITUTION if expands and _substitutes(self._fill(node)) else None
        if kind in ("word", "regex", "extglob_pattern"):
            text = self.text(node)
            return _UNREADABLE if _substitutes(text) or re.search(r"\n|[<>]\(", text) else None
        if kind in _FORMS:
            return None if re.fullmatch(_FORMS[kind], self.text(node)) else _UNREADABLE
        if kind == "expansion":  # within it, single quotes may be mere text
            quotes = any(one.type in ("raw_string", "concatenation") for one in node.children)
            text = self.text(node) if quotes else ""
            return _SUBSTITUTION if "'" in text and re.search(r"[(`]", text) else None
        if kind == "command_substitution" and re.match(r"(?s)\s*\$?`.*[\\`].", self.text(node)):
            return _SUBSTITUTION
        if kind == "heredoc_redirect" and not self._ends_clearly(node):
            return "its here-document has no clear end"
        return None if self._is_spaced_plainly(node) else "it has unusual spacing or line breaks"

    def _piece(self, node: Node) -> str:
        kind, raw = node.type, self.text(node)
        if kind == "raw_string" or (kind == "ansi_c_string" and "\\" not in raw):
            return _escape(raw.removeprefix("$")[1:-1])
        if kind == "string":
            return _escape(re.sub(r'\\(?:([$`"\\])|\n)', r"\1", self._fill(node)[1:-1]))
        if kind in ("word", "number", "brace_expression", "variable_assignment"):
            return raw
        if not node.is_named and kind not in ("$", "``"):
            return raw
        return {"ansi_c_string": SOME, "process_substitution": PIPE}.get(kind, ANY)

    def _fill(self, node: Node) -> str:
        """The text of a string or here-document, with a mark for each expansion."""
        text, at = "", node.start_byte
        for child in node.named_children:
            if not child.type.endswith("_content"):
                spreads = child.type != "command_substitution" and "@" in self.text(child)
                text += self.between(at, child.start_byte) + (ANY if spreads else SOME)
                at = child.end_byte
        return text + self.between(at, node.end_byte)

    def _is_spaced_plainly(self, node: Node) -> bool:
        """Whether all that the grammar skipped between the children is blank to bash too."""
        children = node.children
        if not children:
            return True
        start = 0 if node.type == "program" else node.start_byte
        edges = [(start, children[0].start_byte), (children[-1].end_byte, node.end_byte)]
        if not all(_is_blank(self.between(*edge), " \t\n") for edge in edges):
            return False
        # An operator can swallow the option before it, as in `sort -o<<EOF`.
        if any(one.type[0] in "<>" and self.text(one).strip() != one.type for one in children):
            return False
        for left, right in pairwise(children):
            gap = self.between(left.end_byte, right.start_byte)
            if gap == LOST_DASH and right.type == "heredoc_redirect":
                continue
            same_line = node.type.endswith(_ONE_LINE) and not right.type.endswith(("_body", "_end"))
            if not _is_blank(gap, " \t" if same_line else " \t\n"):
                return False
        return True

    def _ends_clearly(self, heredoc: Node) -> bool:
        """It must end at the first line that is exactly its delimiter."""
        found = {child.type: child for child in heredoc.children}
        start, end = found.get("heredoc_start"), found.get("heredoc_end")
        mark = start and re.fullmatch(r"\\?(['\"]?)([\w.-]+)\1", self.text(start))
        if not (start and end and mark):
            return False
        text = self.between(start.end_byte, end.end_byte + 1)
        if not self._is_quoted(start):
            text = text.replace("\\\n", "")
        indent = r"\t*" if "<<-" in found else ""
        closing = re.search(rf"\n{indent}{re.escape(mark[2])}(?:\n|\)?\Z)", text)
        return closing is not None and closing.end() == len(text)

    def _is_quoted(self, part_of_heredoc: Node) -> bool:
        parts = part_of_heredoc.parent.children if part_of_heredoc.parent else []
        return any(one.type == "heredoc_start" and self.text(one)[:1] in "'\"\\" for one in parts)


def _is_blank(gap: str, blanks: str) -> bool:
    """A line continuation alone is not: it joins two words."""
    joined = gap.replace("\\\n", "")
    return not joined.strip(blanks) and bool(joined) == bool(gap)


def _substitutes(text: str) -> bool:
    unescaped = re.sub(r"(?s)\\(.)", lambda escape: "" if escape[1] == "\n" else "_", text)
    return re.search(r"`|\$[(\[{]", unescaped) is not None


def _escape(text: str) -> str:
    return re.sub(r"[\\*?\[{]", r"\\\g<0>", text)


def _mark_patterns(text: str) -> str:
    """Replace unescaped globs and brace expansions."""
    if not re.search(r"[{\[*?]", text):
        return text
    bare = re.sub(r"(?s)\\.", "__", text)
    for opening, closing, signs in (("{", "}", (",", "..")), ("[", "]", ("",))):
        start, end = bare.find(opening), bare.rfind(closing)
        if 0 <= start < end and any(sign in bare[start:end] for sign in signs):
            text, bare = (one[:start] + SOME + one[end + 1 :] for one in (text, bare))
    return "".join(SOME if sign in "*?" else one for one, sign in zip(text, bare, strict=True))
