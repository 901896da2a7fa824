"""Takes a command line apart into the programs that it runs and the files that it redirects to."""

import re
from functools import lru_cache

from msgspec import Struct
from tree_sitter import Node

from depute.policy.commands.source import LOST_DASH, Source
from depute.policy.commands.words import ANY, SOME, Words, program_of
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


class _Reader:
    def __init__(self, script: Script, depth: int) -> None:
        self.script = script
        self.depth = depth
        self.source = Source("")
        self.strays: dict[int, list[Node]] = {}  # by command: arguments after a redirection

    def give_up(self, reason: str) -> None:
        self.script.plain = False
        self.script.opaque = self.script.opaque or reason

    def read(self, command: str) -> None:
        if len(command) > MAX_LENGTH:
            return self.give_up(f"it is longer than {MAX_LENGTH:,} characters")
        if ANY in command or SOME in command:
            return self.give_up("it runs text that is only known once it starts")
        self.source = Source(command)
        root = self.source.parse()
        if root.has_error:
            self.give_up("it cannot be parsed")
        if re.search(r"\{\w+\}[<>]", command):  # a redirection that sets a variable
            self.script.plain = False
        stack = [root]
        while stack and len(self.script.parts) <= MAX_PARTS:
            node = stack.pop()
            self.visit(node)
            stack += reversed(node.named_children)
        return self.give_up(f"it runs more than {MAX_PARTS:,} programs") if stack else None

    def visit(self, node: Node) -> None:
        kind = node.type
        form = _PLAIN_FORMS.get(kind)
        if kind not in _PLAIN and not (form and re.fullmatch(form, self.source.text(node))):
            self.script.plain = False
        if doubt := self.source.doubt(node):
            self.give_up(doubt)
        if kind == "command":
            self.command(node)
        elif kind in ("declaration_command", "unset_command"):
            self.add(self.source.words(node.children), self.depth)
        elif kind == "redirected_statement":
            self.note_strays(node)
        elif kind == "file_redirect":
            self.redirect(node)
        elif kind == "compound_statement" and node.children[0].type == "((":
            self.script.plain = False
        elif kind == "for_statement" or (
            kind == "variable_assignment" and node.parent and node.parent.type != "command"
        ):
            name = node.child_by_field_name("variable") or node.child_by_field_name("name")
            if not (name and re.fullmatch(_OWN_VARIABLE, self.source.text(name))):
                self.script.plain = False

    def command(self, node: Node) -> None:
        name = node.child_by_field_name("name")
        nodes = [*(name.children if name else []), *node.children_by_field_name("argument")]
        words = self.source.words(nodes)
        if self.source.between(node.end_byte, node.end_byte + 5) == LOST_DASH + "<<":
            words += ("-",)
        words += self.source.words(self.strays.pop(node.id, []))
        if any(child.type == "subshell" for child in node.children):
            self.script.plain = False
        assignments = (one for one in node.children if one.type == "variable_assignment")
        self.add(words, self.depth, tuple(map(self.source.text, assignments)))

    def add(self, words: Words, depth: int, variables: Words = (), implied: bool = False) -> None:
        while words and "=" in words[0] and ANY not in words[0]:  # as after env or sudo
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
        target = self.source.words([destination])[0]
        if target in _SINKS or (operator.endswith("&") and re.fullmatch(r"\d+-?|-", target)):
            return
        if operator == "<" and destination.type == "process_substitution":
            return
        (self.script.reads if operator == "<" else self.script.writes).append(target)
        if target.startswith(("/dev/tcp/", "/dev/udp/", SOME)) or ANY in target:
            self.script.plain = False
