"""Eight scripted writers change the installed jsonschema, with its own tests as the check."""

import shutil
import sys
from pathlib import Path

import jsonschema
from support.folders import commit, sh, shelf
from support.scripted import call

MODULES = "_format _keywords _legacy_keywords _types _utils exceptions protocols validators"
SUITES = "format types utils validators"
CHECK = f"{sys.executable} -m unittest -q " + " ".join(
    f"jsonschema.tests.test_{name}" for name in SUITES.split()
)


async def test_eight_writers_land_and_the_one_that_breaks_it_is_sent_back(model, session, project):
    shutil.copytree(
        Path(jsonschema.__file__).parent,
        project / "jsonschema",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    commit(project)
    paths = [f"jsonschema/{name}.py" for name in MODULES.split()]

    def append(line):
        return lambda request: call("Bash", command=f"echo '{line}' >> {request.task}")

    breaking = "equal = lambda one, two: True"
    mend = call(
        "Edit", file_path="jsonschema/_utils.py", old_string=breaking, new_string="DONE = 1"
    )
    model.on("", append("DONE = 1"), "Done")
    model.on("jsonschema/_utils", append(breaking), "Done", mend, "Mended")
    python = {"sandbox": {"readable": [sys.prefix, sys.base_prefix]}}
    async with session(mode="edit", settings=python) as s:
        work = s.map("general", "{item}", paths, isolation="worktree", check=CHECK)
        reports = {report.item: report async for report in work}

    for path in paths:
        exits = [check.exit_code for check in reports[path].receipt.checks]
        assert reports[path].status == "completed"
        assert exits[0] == (path == "jsonschema/_utils.py")
        assert (project / path).read_text().endswith("DONE = 1\n")
    assert "FAIL: test_" in model.sent("jsonschema/_utils")[2].last
    assert shelf(project) == []
    sh(project, CHECK)
