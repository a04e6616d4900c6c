"""Gathering the facts of the current task from its turns."""

import re
from collections import deque

from sidecar import agents, scratch
from sidecar.conversation import Call, Result, Turn, View
from sidecar.features.base import Request
from sidecar.features.gate import outcomes
from sidecar.features.gate.effects import Effects, effects_of
from sidecar.features.gate.facts import Check, Facts
from sidecar.features.gate.rules import rules
from sidecar.prompts import typed_text

NOT_ACCEPTED = "Not accepted."  # how every rejection starts, which is how they are counted


def task_start(turns: list[Turn], before: int) -> int:
    """A task opens with a prompt that follows an ending. A prompt in mid-work adds to the same task."""
    return next((index for index in range(before - 1, 0, -1) if _opens_task(turns, index)), 0)


def _opens_task(turns: list[Turn], index: int) -> bool:
    turn, previous = turns[index], turns[index - 1]
    return turn.role == "user" and previous.role == "model" and not previous.calls and bool(typed_text(turn))


def facts_of(request: Request) -> Facts:
    task = request.conversation.view(_Task)
    task.reader = task.reader or _Reader(request, task.start)
    while task.unread:
        task.reader.read(task.unread.popleft())
    return task.reader.facts


class _Task(View):
    """The current task. Its turns wait until they are asked about, so earlier tasks cost nothing."""

    def __init__(self) -> None:
        self.start = self._turns = 0
        self.unread = deque[Turn]()
        self.reader: _Reader | None = None
        self._previous = Turn("user")

    def read_turn(self, turn: Turn) -> None:
        if _opens_task([self._previous, turn], 1):
            self.start, self.unread, self.reader = self._turns, deque(), None
        self.unread.append(turn)
        self._turns, self._previous = self._turns + 1, turn


def facts_before(request: Request, facts: Facts) -> Facts:
    """Of the task before."""
    reader = _Reader(request, task_start(request.turns, facts.start))
    for turn in request.turns[reader.facts.start : facts.start]:
        reader.read(turn)
    return reader.facts


class _Reader:
    def __init__(self, request: Request, start: int) -> None:
        self.facts = Facts(start)
        self._silent_zero = agents.profile(request.agent).shows_failures
        self._not_work = (f"{scratch.root(request.run.env)}/", "/dev/")
        self._running: dict[str, Check] = {}
        self._is_stashed = False

    def read(self, turn: Turn) -> None:
        if prompt := typed_text(turn):
            self.facts.prompts.append(prompt)
        self.facts.rejections += turn.hidden and turn.role == "user" and NOT_ACCEPTED in turn.text
        parts: dict[str, list[Result]] = {}
        for result in turn.results:
            parts.setdefault(result.call.id, []).append(result)
        for results in parts.values():
            output = "\n".join(result.raw for result in results)
            self._read_call(results[0].call, output, is_error=results[0].is_error, is_ours=turn.hidden)

    def _read_call(self, call: Call, output: str, *, is_error: bool, is_ours: bool) -> None:
        if call.name.endswith("jev_acceptance_gate"):
            self.facts.rejections += output.startswith(NOT_ACCEPTED)
            return
        ids = (str(value) for name, value in call.args.items() if name.lower().endswith("id"))
        if waited := next((id for id in ids if id in self._running), None):
            self._read_output(self._running.pop(waited), output, is_error=is_error)
            return
        effects = effects_of(call)
        if not (is_error and (is_ours or not effects.line)):  # a command that fails may still have written
            self._read_changes(effects)
        if effects.line:
            self._read_command(effects, output, is_error=is_error)

    def _read_changes(self, effects: Effects) -> None:
        facts, tests = self.facts, rules().tests
        facts.may_have_changed |= (effects.acts and not effects.check) or effects.delegates
        if effects.delegates:
            facts.delegated_after = len(facts.checks)
        if not (changed := [path for path in effects.changed if not path.startswith(self._not_work)]):
            return
        facts.weakened_tests += [
            f"deleted {path}"
            for path in effects.deleted
            if re.search(tests.path, path) and not re.search(tests.not_code, path)
        ]
        facts.changes += changed
        facts.recent_edits.append(effects)

        def gain(pattern: str) -> int:
            return len(re.findall(pattern, effects.new_text)) - len(re.findall(pattern, effects.old_text))

        where = next((path for path in changed if re.search(tests.path, path)), changed[0])
        if re.search(tests.not_code, where):
            return
        if gain(tests.skip) > 0:
            facts.weakened_tests.append(f"skipped a test in {where}")
        if effects.old_text and gain(tests.definition) < 0:
            facts.weakened_tests.append(f"removed a test from {where}")

    def _read_command(self, effects: Effects, output: str, *, is_error: bool) -> None:
        self.facts.recent_commands.append((effects.line, output))
        is_baseline = effects.checks_baseline or (self._is_stashed and effects.stashes is None)
        self._is_stashed = self._is_stashed if effects.stashes is None else effects.stashes
        kind = effects.check
        if kind != "test" and effects.acts and outcomes.has_summary(outcomes.readable(output)):
            kind = "test"  # a script of the project's own
        if kind and not is_baseline:
            check = Check(kind, effects.line, "", sets_status=effects.sets_status, scope=effects.scope)
            check.changes_before = len(self.facts.changes)
            self.facts.checks.append(check)
            self._read_output(check, output, is_error=is_error)

    def _read_output(self, check: Check, output: str, *, is_error: bool) -> None:
        latest = outcomes.readable(output)
        check.output = f"{check.output}\n{output}" if check.output else output
        check.exit_code = outcomes.exit_code(latest)
        running = outcomes.running_as(latest) if check.exit_code is None else None
        check.outcome = outcomes.outcome_of(
            outcomes.readable(check.output),
            check.exit_code,
            is_error=is_error,
            sets_status=check.sets_status,
            silent_zero=self._silent_zero,
        )
        if running:
            self._running[running] = check
            check.outcome = "failed" if check.outcome == "failed" else "unknown"
