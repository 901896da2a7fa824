import json

import pytest

from depute.core.errors import Denied
from depute.core.tool import Permit


class StandInRun:
    """Calls a tool as the gate would, refusing the intents that `refuses` picks."""

    id = "run"
    sees_images = True

    def __init__(self):
        self.intents = []
        self.refuses = lambda intent: False

    async def permit(self, intent, preview=None):
        self.intents.append(intent)
        if self.refuses(intent):
            raise Denied(f"refused {intent.summary}")
        return Permit()

    async def call(self, tool, /, **arguments):
        action = tool.prepare(tool.parse(json.dumps(arguments)), self)
        return await action.run(await self.permit(action.intent))


@pytest.fixture
def run():
    return StandInRun()
