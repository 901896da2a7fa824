"""A command's words after quoting is undone. Marks stand for what only the shell will know."""

Words = tuple[str, ...]

ANY = "\0"  # an unquoted expansion: any number of words, of any text
SOME = "\1"  # a glob or a quoted expansion: unknown text, with what surrounds it kept
PIPE = "/dev/fd/63"  # what a process substitution becomes


def is_dynamic(word: str) -> bool:
    return ANY in word or SOME in word


def may_be_option(word: str) -> bool:
    """Whether it could turn out to be an option that its spelling does not show."""
    return ANY in word or (word.startswith((SOME, "-")) and SOME in word.partition("=")[0])


def program_of(words: Words) -> str:
    return words[0].rpartition("/")[2].lower() if words else ""


def operands_of(arguments: Words) -> Words:
    end = arguments.index("--") if "--" in arguments else len(arguments)
    before = (word for word in arguments[:end] if word == "-" or not word.startswith("-"))
    return (*before, *arguments[end + 1 :])


def shown(words: Words) -> str:
    return " ".join(words).replace(ANY, "…").replace(SOME, "…")
