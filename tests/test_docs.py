"""The manual's examples work: Python ones run on a scripted model, and commands parse."""

import asyncio
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support.scripted import call, finish

from depute.cli.main import COMMANDS, build_parser

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, text in enumerate(re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text()))
    ]


async def run(project, *command):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return await finish(
        await asyncio.create_subprocess_exec(*command, cwd=project, env=env, **pipes)
    )


@pytest.fixture
def repository(project):
    (project / "README.md").write_text("A project\n")
    (project / "a.py").write_text("import os\nprint(os.path.sep)\n")
    identity = "git -c user.name=Test -c user.email=test@example.com"
    subprocess.run(f"git init -q; git add .; {identity} commit -qm A", shell=True, cwd=project)
    return project


@pytest.mark.parametrize("code", blocks("python"))
async def test_python_examples_run(model, repository, code):
    model.on("", '{"purpose": "A test"}')
    if "asyncio.run(" not in code:  # a fragment, as typed into `python -m asyncio`
        code = (
            f"import ast, asyncio, depute\n"
            f"code = compile({code!r}, 'example', 'exec', ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)\n"
            f"if waiting := eval(code): asyncio.run(waiting)"
        )
    done = await run(repository, sys.executable, "-c", code)
    assert (done.status, done.err) == (0, "")


@pytest.mark.parametrize("script", blocks("sh"))
def test_commands_parse(script):
    for line in script.replace("\\\n", " ").splitlines():
        if found := re.search(r"(?:^|\| |^\w+=\S+ )(?:\./)?depute (\w+.*)", line):
            words = shlex.split(re.split(r" (?:\||>|&)", found[1])[0], comments=True)
            assert words[0] in COMMANDS
            assert build_parser(words[:1]).parse_args(words).main


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
        assert (page.parent / target).exists(), target


async def test_extraction_example(model, repository):
    answer = '{"purpose": "Prints", "public_names": []}'
    model.on("Describe a.py", call("Read", file_path="a.py"), answer)
    done = await run(repository, sys.executable, ROOT / "examples/extract.py", "*.py")
    assert (done.status, done.out) == (0, "a.py: Module(purpose='Prints', public_names=[])\n")


async def test_review_example(model, repository):
    model.on("Review", call("Bash", command="git diff HEAD...HEAD"), "A bug at b.py:1")
    done = await run(repository, sys.executable, ROOT / "examples/review.py", "HEAD")
    assert (done.status, done.out.count("`b.py:1` is missing")) == (0, 3)


async def test_migration_example(model, repository, need):
    need("bwrap", "apt-get install bubblewrap")
    edit = call("Edit", file_path="a.py", old_string="os.path.sep", new_string="os.sep")
    model.on("In a.py", "Done already", edit, "Done now")
    done = await run(repository, ROOT / "examples/migrate.sh")
    assert done.status == 0, done.err
    assert (repository / "a.py").read_text() == "import os\nprint(os.sep)\n"


async def test_bash_completes_commands_and_options(project):
    script = """
        eval "$(depute completion bash)"
        try() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _shtab_depute; echo "${COMPREPLY[@]}"; }
        try depute resu; try depute run --max-u
    """
    assert (await run(project, "bash", "-c", script)).out.split() == ["resume", "--max-usd"]
