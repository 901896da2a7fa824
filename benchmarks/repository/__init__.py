"""The tools on generated repositories of 5,000 and 50,000 files."""

import os
from pathlib import Path

from depute.core.config import Config
from depute.core.grant import Grant
from depute.core.tool import View
from depute.policy.judge import Policy
from depute.workspace.folder import Folder


def open_folder(root: Path, session: str, config: Config | None = None, **env: str) -> Folder:
    home = root.with_name("home")
    return Folder(
        root,
        config=config or Config(),
        env={"PATH": os.environ["PATH"], **env},
        home=home,
        user_home=None,
        store=home / f"{root.name}-{session}",
        hidden_variables=frozenset(),
    )


def view_of(root: Path) -> View:
    return Policy("edit", (), root=str(root), user_home=None, sandboxed=bool).view(Grant())
