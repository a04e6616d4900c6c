"""The guard's feature with a scripted person and reviewer. No call that it judges is run."""

import json

from sidecar.conversation import Call, Turn
from sidecar.features.base import Stop
from sidecar.features.guard import Guard
from sidecar.ledger import audit
from support.guard_cases import PROJECT
from support.requests import make_request, make_run


class Person:
    def __init__(self, *answers):
        self.answers = list(answers)
        self.asked, self.reasons = [], []

    async def approve(self, action, reason):
        self.asked.append(action)
        self.reasons.append(reason)
        return self.answers.pop(0)


class Session:
    def __init__(self, *answers, mode="guard", undo="on", reply=None, env=None, **fields):
        self.run = make_run({"HOME": "/home/dev"} | (env or {}))
        self.run.person = Person(*answers) if answers else None
        self.reply = reply
        self.reviews = []
        fields = {"project": PROJECT, "turns": [Turn("user", "Run the tests.")]} | fields
        self.request = make_request(
            self.run, settings={"mode": mode, "undo": undo}, ask_model=self._review, **fields
        )
        self.guard = Guard(self.run)

    async def _review(self, system, prompt, **options):
        self.reviews.append(json.loads(prompt))
        if callable(self.reply):
            return await self.reply()
        return self.reply if isinstance(self.reply, str) else f"```json\n{json.dumps(self.reply)}\n```"

    async def stop(self, command=None, tool="bash", **args):
        """The reason, or None if the call goes on."""
        judged = await self.guard.judge(
            self.request, Call("1", tool, args | ({"command": command} if command else {}))
        )
        return judged.reason if isinstance(judged, Stop) else None

    async def stop_typing(self, chars, session_id=7):
        return await self.stop(tool="write_stdin", chars=chars, session_id=session_id)

    def audited(self, kind):
        return [entry.detail for entry in audit.latest(self.run.ledger, 100, kind)]
