"""A user's set-up: a project, and a home folder whose settings name the scripted model."""

import os
import sys
from pathlib import Path

import tomlkit

import depute
from benchmarks.support.measure import Cost, run_program
from benchmarks.support.model import Model
from benchmarks.support.protocols import PATHS

DEPUTE = [sys.executable, "-m", "depute"]
PRICED = {"context_window": 500_000, "input_usd": 1.0, "output_usd": 5.0}
LEAD = {"description": "Leads.", "prompt": "Delegate.", "can_spawn": True, "max_spawn_depth": 3}
CHECKOUT = Path(__file__).parents[2]


class Site:
    def __init__(self, home: Path, project: Path, model: Model, name="chat/scripted", **settings):
        self.project, self.store = project, home / ".depute"
        self.store.mkdir(parents=True, exist_ok=True)
        measured = Path(depute.__file__).parents[1]
        self.env = {
            "HOME": str(home),
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "PYTHONPATH": f"{measured}{os.pathsep}{CHECKOUT}",
        }
        limits = {"max_agents": 10**6, "max_usd": 10**6, "max_turns": 10**6}
        config = model.settings | {
            "models": {"default": name},
            "model_info": dict.fromkeys((name, *(f"{api}/scripted" for api in PATHS)), PRICED),
            "permissions": {"mode": "edit"},
            "agents": {"lead": LEAD},
            **settings,
            "limits": limits | settings.get("limits", {}),
        }
        (self.store / "config.toml").write_text(tomlkit.dumps(config))

    def cli(self, *arguments: object, status: int = 0) -> tuple[Cost, str]:
        command = [*DEPUTE, *map(str, arguments)]
        return run_program(command, status=status, cwd=self.project, env=self.env)

    def session(self, **options) -> "depute.Session":
        return depute.Session(self.project, env=self.env, **options)
