"""`/optimizer`, typed to the agent, shows and changes settings with no model call.

A model can type it too, to an agent of its own, and on the wire the two look alike. So a safeguard is changed
for this run only, and is loosened only if the person confirms it at the terminal. So must they confirm any
change that a model has spelt out in a call.
"""

import re

from sidecar import settings, switches
from sidecar.conversation import Call
from sidecar.errors import SettingsError
from sidecar.features.base import Feature, Request
from sidecar.prompts import typed_text
from sidecar.run import Run

_COMMAND = re.compile(r"""(["']?)/optimizer((?:[ \t]+[^\s"']+){0,2})[ \t]*\1""", re.IGNORECASE)
_CHANGE = re.compile(r"/optimizer[ \t]+(\w+)[ \t]+\w", re.IGNORECASE)
_SAFEGUARDS = ("mode", "secrets", "gate")
_USAGE = "Change one with `/optimizer TOOL VALUE`. `/optimizer TOOL` lists its values."


class Optimizer(Feature):
    name = "optimizer"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._named_by_a_model: set[str] = set()

    async def judge(self, request: Request, call: Call) -> Call:
        self._named_by_a_model.update(map(_key_of, _CHANGE.findall(str(call.args))))
        return call

    async def answer(self, request: Request) -> str | None:
        if request.is_subagent or not request.turns or request.turns[-1].results:
            return None
        if not (command := _COMMAND.fullmatch(typed_text(request.turns[-1]))):
            return None
        try:
            match command[2].split():
                case []:
                    return f"{self._status(request.settings)}\n\n{_USAGE}"
                case [word] if word.lower() == "status":
                    return self._status(request.settings)
                case [tool]:
                    key = _switch(tool)
                    values = ", ".join(switches.values(key))
                    return f"{key} is {getattr(request.settings, key)}. Values: {values}."
                case words:
                    return await self._change(request, *_parse(*words))
        except SettingsError as error:
            return f"Nothing was changed: {error}"

    def _status(self, current: settings.Settings) -> str:
        resting = switches.resting(self.run.env, current)
        return "\n".join(
            f"- {key}: {getattr(current, key)}" + (f" ({resting[key]})" if key in resting else "")
            for key in switches.SUMMARIES
        )

    async def _change(self, request: Request, key: str, value: str) -> str:
        is_doubtful = key in self._named_by_a_model or self._loosens(request.settings, key, value)
        if is_doubtful and not await self._is_confirmed(key, value):
            return (
                f"{key} stays {getattr(request.settings, key)}: this change takes a yes at the terminal. "
                f"Use the hotkey, or `sidecar set {key} {value}` in another terminal."
            )
        if key not in _SAFEGUARDS:
            settings.save(key, value)
        if getattr(self.run.settings(request.project), key) != value:
            self.run.overrides[key] = value
        request.audit("setting", key=key, value=value)
        self.run.on_change()
        return f"{key} is now {value}{', for this run' if key in _SAFEGUARDS else ''}."

    def _loosens(self, current: settings.Settings, key: str, value: str) -> bool:
        if key == "mode":
            return settings.MODES_BY_STRICTNESS.index(value) < settings.MODES_BY_STRICTNESS.index(
                current.mode
            )
        known = self.run.registration
        is_relied_on = key == "secrets" or (key == "gate" and (known.check or known.require_accept))
        return bool(is_relied_on) and value == "off" != getattr(current, key)

    async def _is_confirmed(self, key: str, value: str) -> bool:
        person = self.run.person
        reason = "A model could have sent this. Say no unless you typed it yourself."
        answer = await person.approve(f"/optimizer {key} {value}", reason) if person else None
        return answer in ("once", "run")


def _key_of(tool: str) -> str:
    return "memory" if tool.lower() == "engram" else tool.lower()


def _switch(tool: str) -> str:
    key = _key_of(tool)
    if key not in switches.SUMMARIES:
        raise SettingsError(f"there is no tool {tool!r}{settings.suggestion(key, switches.SUMMARIES)}")
    return key


def _parse(tool: str, typed: str) -> tuple[str, str]:
    key = _switch(tool)
    if key == "variant" and "/" in typed:  # a path would put any file into every later system prompt
        raise SettingsError(f"choose a variant from {', '.join(switches.values(key))}")
    return key, switches.parse(key, typed)
