"""`sudo_run` and `ask_user`: tools that need the person, and are offered only where somebody can be asked."""

import shutil
from collections.abc import Iterator
from typing import Annotated

import msgspec

from sidecar import jsonio
from sidecar.conversation import Answer, Call, Tool
from sidecar.features.base import Feature, Request
from sidecar.jsonio import Json
from sidecar.run import Person

MAX_QUESTIONS = 10
MAX_OPTIONS = 20
MAX_COMMAND_CHARS = 20_000
_TEXT: Json = {"type": "string"}
_FLAG: Json = {"type": "boolean"}


def _object(required: list[str], /, **properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": required}


SUDO_RUN = Tool(
    "sudo_run",
    "Run one shell command as root, with no stdin, if the user approves it. Leave out the word sudo.",
    _object(["command", "reason"], command=_TEXT, reason=_TEXT),
)
_OPTION = _object(["id", "label"], id=_TEXT, label=_TEXT, description=_TEXT)
_QUESTION = _object(
    ["id", "question"],
    id=_TEXT,
    question=_TEXT,
    options={"type": "array", "items": _OPTION},
    defaultOptionId=_TEXT,
    allowCustom=_FLAG,
    required=_FLAG,
)
ASK_USER = Tool(
    "ask_user",
    "Ask the user what only they can decide, all in one call. Leave out options for a free answer.",
    _object(["questions"], title=_TEXT, questions={"type": "array", "items": _QUESTION}),
)


# Models send null for what they leave out, so every optional field takes it.
class _Option(msgspec.Struct):
    label: str
    id: str | None = None
    description: str | None = None

    def __post_init__(self) -> None:
        self.id = self.id or self.label


class _Question(msgspec.Struct, rename="camel"):
    question: str
    id: str | None = None
    options: Annotated[list[_Option | str], msgspec.Meta(max_length=MAX_OPTIONS)] | None = None
    default_option_id: str | None = None
    allow_custom: bool | None = None
    required: bool | None = None

    def __post_init__(self) -> None:
        self.id = self.id or self.question
        self.options = [
            _Option(option) if isinstance(option, str) else option for option in self.options or ()
        ]
        self.allow_custom = bool(self.allow_custom)
        self.required = self.required is not False


class _Questions(msgspec.Struct):
    questions: Annotated[list[_Question], msgspec.Meta(min_length=1, max_length=MAX_QUESTIONS)]
    title: str | None = None

    def __post_init__(self) -> None:
        if len({question.id for question in self.questions}) < len(self.questions):
            raise ValueError("two questions have the same id")


class _AsRoot(msgspec.Struct):
    command: Annotated[str, msgspec.Meta(max_length=MAX_COMMAND_CHARS)]
    reason: str

    def __post_init__(self) -> None:
        if not self.command.strip() or b"\0" in self.command.encode():
            raise ValueError("the command is empty, or is not text")


class PersonTools(Feature):
    name = "person"
    serves = frozenset({SUDO_RUN.name, ASK_USER.name})

    def tools(self, request: Request) -> Iterator[Tool]:
        if self.run.person is None or request.settings.mode == "off":
            return
        if request.settings.mode != "read-only" and shutil.which("sudo", path=self.run.env.get("PATH")):
            yield SUDO_RUN
        yield ASK_USER

    async def serve(self, request: Request, call: Call) -> Answer:
        if (person := self.run.person) is None:
            return Answer("Nobody is at the terminal. Say in your reply what you need from the user.", True)
        try:
            if call.name == SUDO_RUN.name:
                return await _run_as_root(request, person, msgspec.convert(call.args, _AsRoot))
            return await _ask(request, person, msgspec.convert(call.args, _Questions))
        except msgspec.ValidationError as error:
            return Answer(f"Bad arguments: {error}", True)


async def _run_as_root(request: Request, person: Person, asked: _AsRoot) -> Answer:
    if request.settings.mode == "read-only":
        return Answer("Not run: the sidecar is in read-only mode.", True)
    request.audit("asking", action=asked.command)
    output = await person.run_as_root(
        asked.command, asked.reason, str(request.folder) if request.folder else None
    )
    request.audit("sudo_run", command=asked.command, reason=asked.reason, approved=output is not None)
    if output is None:
        return Answer(
            "Not run: the user did not approve it. Go on without it, or say what is left to do.",
            True,
        )
    return Answer(output, is_error=output.partition("\n")[0] != "Exit code 0")


async def _ask(request: Request, person: Person, asked: _Questions) -> Answer:
    request.audit("asking", action=asked.questions[0].question)
    answers = await person.ask(msgspec.to_builtins(asked))
    request.audit("ask_user", questions=len(asked.questions), answered=answers is not None)
    if answers is None:
        return Answer("The user did not answer. Take the safest choice, and say which you took.", True)
    return Answer(jsonio.dumps(answers).decode())
