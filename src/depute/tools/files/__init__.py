"""The tools that read, search and change files."""

from typing import Any

from depute.core.tool import Tool
from depute.tools.files.edit import Edit, Write
from depute.tools.files.move import Delete, Move
from depute.tools.files.read import Read
from depute.tools.files.search import Glob, Grep
from depute.tools.files.sight import Sights
from depute.workspace.folder import Folder


def file_tools(folder: Folder) -> list[Tool[Any]]:
    sights = Sights(folder)
    return [kind(folder, sights) for kind in (Read, Grep, Glob, Edit, Write, Move, Delete)]
