"""Public agent files of four programs, against a model-checked table of what they declare."""

import json
import os
from pathlib import Path

import pytest
import yaml

from depute.agents import files, front_matter
from depute.agents.catalogue import Catalogue
from depute.agents.definition import from_text
from depute.agents.tool_names import TOOLS, tool_of, translate
from depute.agents.writing import with_changes
from depute.core.config import Config
from depute.policy.rules import check_rule

SAMPLES = Path(__file__).resolve().parents[3] / "shared" / "agent-files"


@pytest.fixture(scope="module")
def rows():
    if not SAMPLES.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {SAMPLES}")
    return json.loads((SAMPLES / "expected.json").read_text())


def test_every_definition_loads_right(rows, home):
    loaded, errors = {}, set()
    for project in {row["path"].partition("/")[0] for row in rows}:
        catalogue = Catalogue.load(
            SAMPLES / project, home=home, user_home=None, config=Config(), trusted=True
        )
        loaded |= {item.path: item.spec for item in catalogue.custom.values()}
        errors |= {problem.path for problem in catalogue.errors}
    assert len(loaded) == 198
    assert errors == {str(SAMPLES / row["path"]) for row in rows if not row["is_definition"]}
    for row in filter(lambda row: row["is_definition"], rows):
        spec, model = loaded[str(SAMPLES / row["path"])], row["model"]
        assert spec.name == row["name"]
        assert spec.description[:60] == (row["description_60"] or "")
        assert spec.model == (model[0] if isinstance(model, list) else model)
        assert spec.prompt
        for rule in (*(spec.tools or ()), *spec.disallowed_tools):
            check_rule(rule)
        if row["tool_names"] in (None, ["*"]):
            assert spec.tools is None
            continue
        tools = set(map(tool_of, spec.tools))
        declared = {rule for name in row["tool_names"] for rule in translate(name) or ()}
        assert set(TOOLS) & set(row["tool_names"]) <= declared <= tools, row["path"]
        implied = {"Write"} if "edit" in row["tool_names"] else set()
        assert (tools & set(TOOLS)) - declared <= implied, row["path"]


def test_valid_yaml_is_read_as_yaml_reads_it(rows):
    for row in filter(lambda row: row["strict_yaml"], rows):
        document = front_matter.parse(files.read_text(str(SAMPLES / row["path"])))
        expected = yaml.load("\n".join(document.lines[1:]) + "\n", yaml.BaseLoader)
        assert document.fields() == expected, row["path"]


def test_an_edit_changes_nothing_else(rows):
    for row in filter(lambda row: row["is_definition"], rows):
        path = str(SAMPLES / row["path"])
        text = files.read_text(path)
        edited = with_changes(text, path, {"timeout": 7})
        assert from_text(edited, path, "user").spec.timeout == 7
        assert with_changes(edited, path, {"timeout": None}).split() == text.split(), path
