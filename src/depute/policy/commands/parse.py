"""Takes a command line apart into the programs that it runs and the files that it redirects to."""

import re
from functools import cache, lru_cache
from itertools import pairwise

import tree_sitter_bash
from msgspec import Struct
from tree_sitter import Language, Node, Parser

from depute.policy.commands.words import ANY, PIPE, SOME, Words, program_of
from depute.policy.commands.wrappers import unwrap

MAX_LENGTH = 200_000  # characters
MAX_PARTS = 1_000
MAX_WRAPPING = 8

# Syntax that runs nothing but the commands in it. Arithmetic, for one, can run a variable's text.
_PLAIN = frozenset(
    """program list pipeline command command_name redirected_statement subshell negated_command
    compound_statement if_statement elif_clause else_clause for_statement while_statement do_group
    comment word number string string_content raw_string ansi_c_string concatenation
    brace_expression simple_expansion variable_name special_variable_name variable_assignment
    command_substitution process_substitution file_redirect file_descriptor herestring_redirect
    heredoc_redirect heredoc_start heredoc_body heredoc_content heredoc_end
    unary_expression test_operator""".split()  # noqa: SIM905
)
_PLAIN_FORMS = {
    "expansion": r"\$\{\w+(?:(?::?-|##?|%%?)[\w./*-]*)?\}",
    "test_command": r"\[\[? (?:! )?-[defLnrswxz] (?:[\w./-]+|\"[\w./$-]+\") \]\]?",
}
_HARMLESS_VARIABLE = (
    r"(?:LANG|LC_[A-Z]+|TZ|CI|NO_COLOR|FORCE_COLOR|COLUMNS|NODE_ENV|RUST_BACKTRACE|RUST_LOG"
    r"|PYTHONUNBUFFERED|PYTHONDONTWRITEBYTECODE)=[\w.,+-]*|(?:GIT_)?PAGER=(?:cat)?"
)
_OWN_VARIABLE = r"(?!npm_|\w*proxy)[a-z][a-z0-9_]*"  # programs take no orders from these
_SINKS = ("/dev/null", "/dev/stdout", "/dev/stderr")
_KEYWORDS = ("{", "}", "!", "do", "then", "else", "elif", "if", "while", "until", "function")


class Part(Struct, frozen=True):
    """One program's run."""

    words: Words
    variables: Words = ()  # NAME=value before it, unless harmless
    implied: bool = False  # deny rules see it, but it needs no allow rule of its own


class Script(Struct):
    parts: list[Part] = []
    reads: list[str] = []  # redirected from
    writes: list[str] = []  # redirected to
    plain: bool = True  # the parts and redirections are all that it does
    opaque: str | None = None  # why there may be parts that were not found


@lru_cache(maxsize=64)
def parse(command: str) -> Script:
    script = Script()
    _Reader(script, 0).read(command)
    return script


@cache
def _bash() -> Language:
    return Language(tree_sitter_bash.language())


class _Reader:
    def __init__(self, script: Script, depth: int) -> None:
        self.script = script
        self.depth = depth
        self.source = b""
        self.strays: dict[int, list[Node]] = {}  # by command: arguments after a redirection

    def give_up(self, reason: str) -> None:
        self.script.plain = False
        self.script.opaque = self.script.opaque or reason

    def read(self, command: str) -> None:
        if len(command) > MAX_LENGTH:
            return self.give_up(f"it is longer than {MAX_LENGTH:,} characters")
        if ANY in command or SOME in command:
            return self.give_up("it runs text that is only known once it starts")
        self.source = command.encode(errors="replace")
        root = Parser(_bash()).parse(self.source).root_node
        if root.has_error:
            self.give_up("it cannot be parsed")
        if re.search(r"\{\w+\}[<>]", command):  # a redirection that sets a variable
            self.script.plain = False
        self.check_gap(0, root.start_byte)
        stack = [root]
        while stack and len(self.script.parts) <= MAX_PARTS:
            node = stack.pop()
            self.visit(node)
            stack += reversed(node.named_children)
        return self.give_up(f"it runs more than {MAX_PARTS:,} programs") if stack else None

    def text(self, node: Node) -> str:
        return self.between(node.start_byte, node.end_byte)

    def between(self, start: int, end: int) -> str:
        return self.source[start:end].decode(errors="replace")

    def visit(self, node: Node) -> None:
        kind = node.type
        form = _PLAIN_FORMS.get(kind)
        if kind not in _PLAIN and not (form and re.fullmatch(form, self.text(node))):
            self.script.plain = False
        self.check_reading(node)
        if kind == "command":
            self.command(node)
        elif kind in ("declaration_command", "unset_command"):
            self.add(tuple(map(self.word, node.children)), self.depth)
        elif kind == "redirected_statement":
            self.note_strays(node)
        elif kind == "file_redirect":
            self.redirect(node)
        elif kind == "compound_statement" and self.source.startswith(b"((", node.start_byte):
            self.script.plain = False
        elif kind == "for_statement" or (
            kind == "variable_assignment" and node.parent and node.parent.type != "command"
        ):
            name = node.child_by_field_name("variable") or node.child_by_field_name("name")
            if not (name and re.fullmatch(_OWN_VARIABLE, self.text(name))):
                self.script.plain = False

    def check_reading(self, node: Node) -> None:
        """Give up where the grammar is known to read a line differently from bash."""
        kind = node.type
        if kind in ("heredoc_body", "string"):
            if kind == "string" or not self.is_quoted(node):
                self.check_text(self.fill(node, SOME))
        elif kind in ("word", "regex", "extglob_pattern"):
            self.check_text(text := self.text(node))
            if "\n" in text:
                self.give_up("it breaks a line inside a word")
        elif kind == "expansion" and "'" in self.text(node):  # where quotes may be mere text
            self.check_text(self.text(node)[1:])
        elif kind == "command_substitution" and re.match(r"\$?`.*[\\`].", self.text(node), re.S):
            self.give_up("it nests backticks or escapes")
        elif kind == "heredoc_redirect":
            self.check_heredoc(node)
        if kind not in ("heredoc_body", "heredoc_redirect", "string", "expansion"):
            for left, right in pairwise(node.children):
                self.check_gap(left.end_byte, right.start_byte, kind == "command")

    def check_text(self, text: str) -> None:
        if re.search(r"`|\$[(\[{]", re.sub(r"(?s)\\.", "_", text.replace("\\\n", ""))):
            self.give_up("it holds a substitution that cannot be followed")

    def check_gap(self, start: int, end: int, in_command: bool = False) -> None:
        gap = self.between(start, end)
        blanks = gap.replace("\\\n", "")
        if blanks.strip(" \t" if in_command else " \t\n") or (gap and not blanks):
            self.give_up("it has unusual spacing or line breaks")

    def check_heredoc(self, node: Node) -> None:
        """It must end at the first line that is exactly its delimiter."""
        found = {child.type: child for child in node.children}
        start, end = found.get("heredoc_start"), found.get("heredoc_end")
        if start and end and (mark := re.fullmatch(r"\\?(['\"]?)([\w.-]+)\1", self.text(start))):
            indent = r"\t*" if "<<-" in found else ""
            text = self.between(start.end_byte, end.end_byte + 1)
            if not mark[1]:
                text = text.replace("\\\n", "")
            closing = re.search(rf"\n{indent}{re.escape(mark[2])}(?:\n|\)?\Z)", text)
            if closing and closing.end() == len(text):
                return
        self.give_up("its here-document has no clear end")

    def is_quoted(self, body: Node) -> bool:
        siblings = body.parent.children if body.parent else []
        return any(
            one.type == "heredoc_start" and self.text(one)[:1] in "'\"\\" for one in siblings
        )

    def fill(self, node: Node, mark: str) -> str:
        """The text of a string or here-document, with a mark for each expansion."""
        text, at = "", node.start_byte
        for child in node.named_children:
            if not child.type.endswith("_content"):
                spreads = "@" in self.text(child) and child.type != "command_substitution"
                text += self.between(at, child.start_byte) + (ANY if spreads else mark)
                at = child.end_byte
        return text + self.between(at, node.end_byte)

    def word(self, node: Node) -> str:
        if node.type == "command_name" and node.children:
            node = node.children[0]
        text = ""  # with every quoted character escaped
        for piece in node.children if node.type == "concatenation" else [node]:
            raw = self.text(piece)
            if piece.type == "raw_string" or (piece.type == "ansi_c_string" and "\\" not in raw):
                text += _escape(raw.removeprefix("$")[1:-1])
            elif piece.type == "string":
                inner = self.fill(piece, SOME)[1:-1]
                text += _escape(re.sub(r'\\(?:([$`"\\])|\n)', r"\1", inner))
            elif piece.type == "ansi_c_string":
                text += SOME
            elif piece.type == "process_substitution":
                text += PIPE
            elif piece.type in ("word", "number", "brace_expression", "variable_assignment") or (
                not piece.is_named and raw != "$"
            ):
                text += raw
            else:
                text += ANY
        if "{" in text or "[" in text or "*" in text or "?" in text:
            text = _mark_patterns(text)
        return re.sub(r"(?s)\\(.)", r"\1", text)

    def command(self, node: Node) -> None:
        name = node.child_by_field_name("name")
        nodes = [*([name] if name else []), *node.children_by_field_name("argument")]
        nodes += self.strays.pop(node.id, ())
        for left, right in pairwise(nodes):
            if left.end_byte == right.start_byte:
                self.give_up("a word in it cannot be read")
        if any(child.type == "subshell" for child in node.children):
            self.script.plain = False
        variables = [self.text(one) for one in node.children if one.type == "variable_assignment"]
        self.add(tuple(map(self.word, nodes)), self.depth, tuple(variables))

    def add(self, words: Words, depth: int, variables: Words = (), implied: bool = False) -> None:
        while words and re.match(r"\w+=", words[0]):  # as after env or sudo
            variables, words = (*variables, words[0]), words[1:]
        variables = tuple(one for one in variables if not re.fullmatch(_HARMLESS_VARIABLE, one))
        if not words:
            self.script.plain &= not variables
            return None
        if depth > MAX_WRAPPING:
            return self.give_up(f"it wraps commands more than {MAX_WRAPPING} deep")
        if ANY in words[0] or SOME in program_of(words) or words[0] in _KEYWORDS:
            return self.give_up("the program that it runs is only known once it starts")
        wrapped = unwrap(words)
        is_neutral = bool(wrapped and wrapped.neutral and not variables)
        self.script.parts.append(Part(words, variables, implied or is_neutral))
        if wrapped and wrapped.script is not None:
            _Reader(self.script, depth + 1).read(wrapped.script)
        for inner in wrapped.commands if wrapped else ():
            self.add(inner, depth + 1, (), implied or bool(wrapped and wrapped.launcher))
        return None

    def note_strays(self, node: Node) -> None:
        """The grammar gives the `push` of `git >log push` to the redirection."""
        strays: list[Node] = []
        redirects = node.children_by_field_name("redirect")
        for redirect in redirects:  # a here-document holds further ones
            redirects += redirect.children_by_field_name("redirect")
            closes = any(child.type in (">&-", "<&-") for child in redirect.children)
            strays += redirect.children_by_field_name("destination")[0 if closes else 1 :]
            strays += redirect.children_by_field_name("argument")
        body = node.child_by_field_name("body")
        while body and body.type in ("list", "pipeline", "negated_command"):
            body = body.named_children[-1]
        if strays and body and body.type == "command":
            self.strays[body.id] = sorted(strays, key=lambda stray: stray.start_byte)
        elif strays:
            self.give_up("it has words after a redirection")

    def redirect(self, node: Node) -> None:
        operator = next((child.type for child in node.children if not child.is_named), "")
        destination = node.child_by_field_name("destination")
        if not destination or operator.endswith("-"):
            return
        target = self.word(destination)
        if target in _SINKS or (operator.endswith("&") and re.fullmatch(r"\d+-?|-", target)):
            return
        if operator == "<" and destination.type == "process_substitution":
            return
        (self.script.reads if operator == "<" else self.script.writes).append(target)
        if target.startswith(("/dev/tcp/", "/dev/udp/", SOME)) or ANY in target:
            self.script.plain = False


def _escape(text: str) -> str:
    return re.sub(r"[\\*?\[{]", r"\\\g<0>", text)


def _mark_patterns(text: str) -> str:
    """Replace unescaped globs and brace expansions."""
    bare = re.sub(r"(?s)\\.", "__", text)
    for opening, closing, signs in (("{", "}", (",", "..")), ("[", "]", ("",))):
        start, end = bare.find(opening), bare.rfind(closing)
        if 0 <= start < end and any(sign in bare[start:end] for sign in signs):
            text, bare = (one[:start] + SOME + one[end + 1 :] for one in (text, bare))
    return "".join(SOME if sign in "*?" else one for one, sign in zip(text, bare, strict=True))
