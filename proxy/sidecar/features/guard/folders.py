"""Where the agent's shells are, from one call to the next."""

import os.path
import re
from dataclasses import replace

from sidecar.actions import Action, action_of, keeps_folder
from sidecar.conversation import Call
from sidecar.features.base import Context
from sidecar.verdicts import marks
from sidecar.verdicts.situation import Situation
from sidecar.verdicts.verdict import judge_call

_RESET = re.compile(r"^Shell cwd was reset to (/.*)$", re.MULTILINE)  # Claude Code, on leaving the project
_MAX_SESSIONS = 16
_TURNS_BACK = 200


def situation_for(context: Context, call: Call, action: Action) -> Situation:
    run = context.run
    situation = Situation.of(
        run.env, context.settings, context.project, context.folder, run.registration.private_folder
    )
    if action.kind == "stdin":
        known = context.state.get("sessions", {}).get(_session(call))
        return replace(situation, folders=tuple(known or _where_started(context, _session(call), situation)))
    if action.kind != "shell" or not (known := context.state.get("folders")):
        return situation
    # The `cd` may have failed, and an agent that we do not know may start each command afresh.
    is_sure = context.agent != "generic" and all(map(os.path.isdir, known))
    return replace(situation, folders=tuple(dict.fromkeys([*known, *([] if is_sure else situation.folders)])))


def remember(context: Context, call: Call, action: Action, folders: tuple[str, ...]) -> None:
    """The call is on its way to the agent."""
    kept = [context.redact(folder) for folder in folders[:8]]
    if action.kind == "stdin":
        sessions = [*context.state.get("sessions", {}).items(), (_session(call), kept)]
        context.state["sessions"] = dict(sessions[-_MAX_SESSIONS:])
        for command in action.commands:
            context.memo["guard.typed"][_session(call)] = command.text.rpartition("\n")[2]
    is_apart = call.args.get("run_in_background") or any(command.folder for command in action.commands)
    if action.kind == "shell" and keeps_folder(context.agent) and not is_apart:
        context.state["folders"] = kept


def notice_reset(context: Context) -> None:
    for result in context.turns[-1].results if context.turns and "folders" in context.state else ():
        if found := _RESET.search(result.raw[-2000:]):
            context.state["folders"] = [context.redact(found[1].strip())]


def with_earlier_typing(context: Context, call: Call, action: Action) -> Action:
    """A line may be typed in pieces. Ctrl-C and Ctrl-U abandon it."""
    pending: dict[str, str] = context.memo.setdefault("guard.typed", {})
    text = pending.get(_session(call), "") + "".join(command.text for command in action.commands)
    lines = [re.split("[\x03\x15]", line)[-1] for line in re.split("\r\n?|\n", text)]
    return replace(
        action, commands=tuple(replace(command, text="\n".join(lines)) for command in action.commands)
    )


def _session(call: Call) -> str:
    return str(call.args.get("session_id"))[:40]


def _where_started(context: Context, session: str, situation: Situation) -> tuple[str, ...]:
    started = re.compile(rf"session ID {re.escape(session)}\b")
    for turn in reversed(context.turns[-_TURNS_BACK:]):
        for result in turn.results:
            if started.search(result.raw[:500]) and action_of(result.call).kind == "shell":
                return judge_call(result.call, situation).folders
    return (marks.NOWHERE,)
