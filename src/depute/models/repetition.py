"""A small model can say one sentence until its output limit, which takes a processor minutes.

A repetition penalty stops that, but it also spoils tool calls. So only a second try has one.
"""

import zlib

from depute.core.errors import ModelError
from depute.core.messages import Reply
from depute.core.model import Listener
from depute.models.client import HttpThread

STRETCH = 2000  # characters
LEAST_RATIO = 0.12  # of its size, once compressed. Prose and code keep more
PENALTY = b',"repeat_penalty":1.1}'  # llama.cpp's parameter


class _Looping(ModelError):
    pass


class WatchedThread(HttpThread):
    _penalised = False

    async def reply(self, max_tokens: int, listener: Listener) -> Reply:
        try:
            return await super().reply(max_tokens, _Watch(self._model.name, listener))
        except _Looping:
            listener.retrying("the model kept repeating itself")
        self._penalised = True
        try:
            return await super().reply(max_tokens, _Watch(self._model.name, listener))
        finally:
            self._penalised = False

    def _ending(self, max_tokens: int) -> bytes:
        ending = super()._ending(max_tokens)
        return ending[:-1] + PENALTY if self._penalised else ending


class _Watch:
    """Passes a reply on, and ends one whose text has come to repeat itself."""

    def __init__(self, model: str, listener: Listener) -> None:
        self._model, self._listener = model, listener
        self._latest = ""

    def delta(self, text: str, thinking: bool = False) -> None:
        self._listener.delta(text, thinking)
        self._latest = (self._latest + text)[-STRETCH:]
        said = self._latest.encode(errors="replace")
        if len(self._latest) == STRETCH and len(zlib.compress(said)) < len(said) * LEAST_RATIO:
            raise _Looping(f"{self._model} kept repeating itself. Try a larger model.")

    def retrying(self, reason: str) -> None:
        self._latest = ""
        self._listener.retrying(reason)
