"""The program behind `local/…`: it fetches a model and serves it until its input closes.

It reads one JSON order from standard input, so the key is in no process list, and reports in JSON
lines. As a process of its own it can be stopped mid-download, and its crash is not depute's.
"""

import json
import os
import re
import sys
import threading
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

QUANTISATION = "Q4_K_M"
_SHARD = r"-\d{5}-of-\d{5}\.gguf$"


class Refused(Exception):
    pass


def report(**status: Any) -> None:
    os.write(reports, json.dumps(status).encode() + b"\n")


def pick(files: list[str], wanted: str) -> list[str]:
    """The file whose name holds `wanted`, or all its shards."""
    models = sorted(f for f in files if f.endswith(".gguf") and "mmproj" not in f.lower())
    named = [f for f in models if (wanted or QUANTISATION).lower() in f.lower()]
    if not named and not wanted and len({re.sub(_SHARD, "", f) for f in models}) == 1:
        named = models
    if not named:
        choices = f"Add :NAME for one of {', '.join(models[:8])}." if models else ""
        raise Refused(f"the repository has no matching GGUF file. {choices}")
    stem = re.sub(_SHARD, "", min(named, key=len))
    return [f for f in models if re.sub(_SHARD, "", f) == stem]


def fetch(source: str, cache: str | None) -> str:
    import huggingface_hub as hub
    from tqdm import tqdm  # type: ignore[import-untyped]

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            self.tenths = -1
            super().__init__(*args, **options | {"disable": False, "mininterval": 0})

        def display(self, *args: Any, **options: Any) -> None:
            if self.total and (tenths := min(10, int(10 * self.n / self.total))) > self.tenths:
                self.tenths = tenths
                bar = "██" * tenths + "░░" * (10 - tenths)
                report(progress=f"Downloading {bar} {tenths * 10}% of {self.total / 1e6:,.0f} MB")

    owner, name, wanted = [*re.split("[/:]", source, maxsplit=2), ""][:3]
    repository = f"{owner}/{name}"
    try:  # once it is here, no network is needed
        folder = Path(
            hub.snapshot_download(
                repository, cache_dir=cache, local_files_only=True, allow_patterns=[]
            )
        )
        files = pick([str(f.relative_to(folder)) for f in folder.rglob("*.gguf")], wanted)
        shards = re.search(r"-of-(\d{5})\.gguf$", files[0])
        if not shards or len(files) == int(shards[1]):
            return str(folder / files[0])
    except (OSError, ValueError, Refused):
        pass
    try:
        files = pick(hub.list_repo_files(repository), wanted)
        paths = [hub.hf_hub_download(repository, f, cache_dir=cache, tqdm_class=Bar) for f in files]
    except Refused:
        raise
    except Exception as error:  # the hub's client has no common base for its errors
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status:
            raise Refused(f"Hugging Face refused the download (HTTP {status}).") from None
        raise Refused(f"the download from Hugging Face failed ({error}).") from None
    return paths[0]


def serve(path: str, window: int, key: str, temperature: float) -> None:
    import xllamacpp as llama  # type: ignore[import-untyped]

    with open(path, "rb") as file:
        if file.read(4) != b"GGUF":
            raise Refused(f"{path} is not a GGUF file.")
    params = llama.CommonParams()
    params.model.path = path
    params.n_ctx = window
    params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [key]
    params.use_jinja = True
    params.ui = params.endpoint_slots = False
    params.cache_ram_mib = 2048  # agents take turns, and each finds its prompt cached
    params.sampling.temp = temperature
    server = llama.Server(params)
    url = server.listening_address
    request = Request(f"{url}/props", headers={"Authorization": f"Bearer {key}"})
    with build_opener(ProxyHandler({})).open(request) as answer:
        report(url=url, window=json.load(answer)["default_generation_settings"]["n_ctx"])
    threading.Event().wait()


def end_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    reports = os.dup(1)
    os.dup2(2, 1)  # whatever the libraries print goes to the log
    order = json.loads(sys.stdin.readline())
    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        path = order["path"] or fetch(order["source"], order["cache"])
        serve(path, order["window"], order["key"], order["temperature"])
    except (Refused, OSError) as error:
        report(error=str(error))
    except Exception:
        sys.excepthook(*sys.exc_info())
    os._exit(1)
