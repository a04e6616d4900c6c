"""A strict stand-in for Jev. Requests must fit the official SDK's schema and the published limits.

with Jev(verdicts=[False, True]) as jev:   # rejects once, then accepts
    run_something(env=jev.env)
"""

import json

from pydantic import ValidationError
from typesafe_sdk._schemas.models import SystemOneRequest

from standins.server import Reply, StandIn

PATH = "/v1/systemone"


class Jev(StandIn):
    """One of `verdicts` answers each request, and the last repeats. `answers` overrule it, by name."""

    def __init__(self, verdicts=(True,), answers=None, max_tokens=32_000):
        super().__init__()
        self.key = "stand-in-key"
        self.verdicts = list(verdicts)
        self.answers = answers or {}
        self.max_tokens = max_tokens

    @property
    def env(self):
        return {"TYPESAFE_API_KEY": self.key, "TYPESAFE_BASE_URL": self.url}

    @property
    def asked(self):
        return [request.json for request in self.seen(PATH)]

    def handle(self, request):
        if (request.method, request.path) != ("POST", PATH):
            return Reply(404, {"detail": "Not Found"})
        if request.headers.get("authorization") != f"Bearer {self.key}":
            return Reply(401, {"detail": "bad key"})
        try:
            SystemOneRequest.model_validate_json(request.body)
        except ValidationError as error:
            return Reply(422, {"detail": json.loads(error.json(include_input=False))})
        state, questions = request.json["state"], request.json["questions"]
        if not all(
            question.get("instructions") or question.get("criteria") for question in questions.values()
        ):
            return Reply(400, {"detail": "a question needs instructions or criteria"})
        sizes = [_tokens(question) for question in questions.values()]
        if _tokens(state) + max(sizes) > self.max_tokens or _tokens(state) + sum(sizes) > 2 * self.max_tokens:
            return Reply(400, {"detail": {"error_type": "max_tokens_exceeded"}})
        verdict = self.verdicts.pop(0) if len(self.verdicts) > 1 else self.verdicts[0]
        answers = {name: self._answer(name, question, verdict) for name, question in questions.items()}
        usage = {"input_tokens": _tokens(request.json), "output_tokens": 0}
        return Reply(200, {"model": "jev-1.13.0", "answers": answers, "usage": usage})

    def _answer(self, name, question, verdict):
        if question["type"] == "noul":
            return {"type": "noul", "noul": self.answers.get(name, 0.9 if verdict else 0.1)}
        label = self.answers.get(name, next(iter(question["criteria"])))
        return {"type": "choice", "choice": label, "confidence": 0.9, "probabilities": {label: 1.0}}


def _tokens(value):
    """Three bytes each: code and logs are denser than prose."""
    return len(json.dumps(value, ensure_ascii=False).encode()) // 3
