"""Summaries: our own, which stand for a long history's old turns, and what the agent's own must keep."""

from dataclasses import dataclass, field

import httpx
import trio

from sidecar.actions import action_of, kind_of
from sidecar.conversation import Result, Turn, View
from sidecar.display import both_ends
from sidecar.errors import SidecarError
from sidecar.features.base import Exchange, Feature, Request
from sidecar.features.savings import ageing, excerpts, references
from sidecar.features.savings.rules import rules
from sidecar.ledger import archive
from sidecar.run import Run
from sidecar.todos import Todo, Todos

USUAL_TOKENS = 4000  # of what a model writes
SUMMARY_SECONDS = 180
MAX_SESSIONS = 64
_INDEX_CHARS = 12_000
_NAMES_CHARS = 400  # for each file
_COMMAND_CHARS = 160
_COMMANDS = 20

_OPENING = "[The turns that came next have been replaced by this record. The latest turns follow it in full.]"
_INDEX = "\n\n## Index of the replaced turns\n"
_QUESTION = """\
Stop for a moment, and call no tool. To save room, all but the opening message and the last few turns of this
conversation are about to be replaced by a summary, which you are to write now. Use these headings: Goal
(with every constraint and preference that the user stated), Decisions and why, Done so far, What failed,
Still to do. Keep paths, names, commands and error messages exact, and carry over what an earlier summary
says. An index of files is added for you."""


async def summarise(request: Request, stop: int, *, asks_model: bool) -> None:
    """Replace the turns between the opening and `stop`. Raises StateError if they cannot be archived."""
    turns = request.turns[1:stop]
    index = await trio.to_thread.run_sync(_index, request, turns)
    written = await _by_model(request) if asks_model else ""
    told = [written, *_instructions(turns)] if written else _from_records(request, turns)
    work = Work()
    work.update(request.conversation.view(Todos).items)
    going = [turn for turn in turns if not turn.is_summarised]
    story, index = "\n\n".join([_OPENING, *told]), "\n\n".join(filter(None, [work.described(), index]))
    request.changes.summarise(turns, story)
    request.conversation.summary = story + _INDEX + index
    keys = [each for turn in going for each in (*(r.key for r in turn.results), *(c.id for c in turn.calls))]
    await trio.to_thread.run_sync(ageing.resolve_again, request, keys)
    request.audit("compaction", status="done", turns=len(going), by="model" if written else "records")


def expected_tokens(request: Request, stop: int, per_char: float, *, asks_model: bool) -> float:
    index = per_char * (_INDEX_CHARS + rules().planner.working_chars) / 2
    if asks_model:
        return index + USUAL_TOKENS
    return index + per_char * sum(map(len, _from_records(request, request.turns[1:stop])))


async def _by_model(request: Request) -> str:
    """Asked at the end of the cached conversation. Empty if the model gave none."""
    try:
        with trio.fail_after(SUMMARY_SECONDS):
            return (await request.upstream.ask(request, _QUESTION, "compaction")).strip()
    except (SidecarError, httpx.HTTPError, trio.TooSlowError) as error:
        request.audit("compaction", status="no summary", reason=str(error) or type(error).__name__)
        return ""


def _from_records(request: Request, turns: list[Turn]) -> list[str]:
    """The last summary, and then all that was said since, word for word."""
    earlier = request.conversation.summary.removeprefix(_OPENING).rpartition(_INDEX)[0].strip()
    parts = [earlier] if earlier else []
    for turn in turns:
        if not turn.is_summarised:
            parts += _instructions([turn])
            if text := turn.text + "\n[an image or a document, left out]" * turn.has_media:
                parts.append(f"{'User' if turn.role == 'user' else 'You'}: {text}")
    return parts


def _instructions(turns: list[Turn]) -> list[str]:
    """Skills, plans and the user's answers to questions."""
    return [
        f"The {references.described(result.call)}:\n{result.text}"
        for turn in turns
        for result in turn.results
        if result.facts.get("kind") == "receipt" and kind_of(result.call.name) == "other"
    ]


def transcript(request: Request, turns: list[Turn]) -> str:
    parts = []
    for turn in turns:
        for result in turn.results:
            parts.append(f"## Result of {result.call.name}\n{ageing.original_of(request, result)}")
        if turn.text:
            parts.append(f"## {turn.role.title()}\n{turn.text}")
        for call in turn.calls:
            arguments = (f"{key}: {text}" for key, text in references.strings(call.args))
            parts.append("\n".join([f"## Call of {call.name}", *arguments]))
    return "\n\n".join(parts)


def _index(request: Request, turns: list[Turn]) -> str:
    """The files and commands of these turns, newest first, and the way back to all of them."""
    whole = archive.put(request.run.ledger, request.conversation.id, transcript(request, turns))
    names: dict[str, dict[str, None]] = {}
    changed: set[str] = set()
    commands: dict[str, None] = {}
    for result in (result for turn in reversed(turns) for result in turn.results if not result.is_error):
        action, is_read = action_of(result.call), result.facts.get("kind") == "read"
        commands |= dict.fromkeys(both_ends(each.text, _COMMAND_CHARS) for each in action.commands)
        changed.update(action.writes)
        paths = action.writes or ((action.reads or result.facts.get("files", ())) if is_read else ())
        text = result.text if is_read else references.source_of_call(result.call, ()).whole
        for path in paths:
            names.setdefault(path, {}).update(
                dict.fromkeys(excerpts.defined_in(text) if len(paths) == 1 else ())
            )
    files = [
        f"{path}{' (changed)' * (path in changed)}: {both_ends(' '.join(defined), _NAMES_CHARS)}".rstrip(": ")
        for path, defined in names.items()
    ]
    sections = {
        "Files, with some of their definitions:": excerpts.as_many_as_fit(files, _INDEX_CHARS),
        "Latest commands:": list(commands)[:_COMMANDS],
        "Work on the files that are still in use, oldest first:": _working_set(request, turns),
    }
    listed = ["\n".join([heading, *items]) for heading, items in sections.items() if items]
    return "\n\n".join([*listed, f"[every call and result; use grep or lines: {archive.pointer(whole)}]"])


def _working_set(request: Request, turns: list[Turn]) -> list[str]:
    """Reads and writes, back to the first that does not fit, so that none is shown without those after it."""
    limits, quoted, seen = rules().planner, [], set[str]()
    recent = request.turns[-2 * limits.working_turns :]
    in_use = {name for turn in recent for result in turn.results for name in result.facts.get("files", ())}
    room = limits.working_chars
    for result in (result for turn in reversed(turns) for result in reversed(turn.results)):
        files, kind = set(result.facts.get("files", ())), result.facts.get("kind")
        if result.is_error or kind not in ("read", "receipt") or not files & in_use:
            continue
        text = f"You called {result.call.name} with:\n" + "\n".join(
            f"{key}: {value}" for key, value in references.strings(result.call.args)
        )
        if kind == "read":
            text += f"\nIt gave:\n{excerpts.tidied(result, ageing.original_of(request, result))}"
        if len(text) > room:
            in_use -= files
        elif text not in seen or kind != "read":
            quoted.append(text)
            seen.add(text)
            room -= len(text)
    return quoted[::-1]


# The agent's own summaries.

MAX_OUTCOMES = 200
MAX_FILES = 200


@dataclass(slots=True)
class Work:
    """A session's todos. Outcomes stay when the model drops finished todos, or the history is summarised."""

    remaining: list[Todo] = field(default_factory=list)
    outcomes: dict[str, str] = field(default_factory=dict)
    changed: list[str] = field(default_factory=list)  # by tools that the sidecar serves

    def update(self, todos: list[Todo]) -> None:
        self.remaining = [todo for todo in todos if todo.status not in ("completed", "dropped")]
        for todo in self.remaining:
            self.outcomes.pop(todo.text, None)
        self.outcomes |= {todo.text: todo.notes for todo in todos if todo.status == "completed"}
        self.outcomes = dict(list(self.outcomes.items())[-MAX_OUTCOMES:])

    def add_changed(self, paths: list[str]) -> None:
        self.changed = list(dict.fromkeys(self.changed + paths))[-MAX_FILES:]

    def described(self) -> str:
        remaining = [_item(f"[{todo.status}] {todo.text}", todo.notes) for todo in self.remaining]
        finished = [_item(text, notes) for text, notes in self.outcomes.items()]
        sections = (
            ("Open todos:", remaining),
            ("Finished todos, which the final answer must cover:", finished),
            ("Files changed with the sidecar's tools:", [f"- {path}" for path in self.changed]),
        )
        return "\n\n".join("\n".join([heading, *items]) for heading, items in sections if items)


def _item(text: str, notes: str) -> str:
    return f"- {text}: {notes}" if notes else f"- {text}"


class _Served(View):
    """Served calls are missing from the agent's history, and so from any summary that it makes of that."""

    def __init__(self, offered: frozenset[str]) -> None:
        self._offered = offered
        self.unreported: list[str] = []  # the files that they changed

    def read_result(self, result: Result) -> None:
        if result.call.name in self._offered and not result.is_error:
            self.unreported += action_of(result.call).writes


class Compaction(Feature):
    name = "compaction"
    notes_compaction = True

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        # By session, as some agents ask for their summary in a request that has no history.
        self._work: dict[str | None, Work] = {}

    async def prepare(self, request: Request) -> None:
        self._work_of(request)

    async def note(self, request: Request) -> str | None:
        if request.purpose != "compaction" or request.settings.shrink == "off":
            return None
        work = self._work_of(request).described()
        return f"Keep all of this in the summary.\n\n{work}" if work else None

    async def settle(self, request: Request, exchanges: list[Exchange]) -> None:
        served = request.conversation.view(_Served, request.conversation.offered)
        if request.purpose == "loop" and served.unreported:
            self._work_of(request).add_changed(served.unreported)
            served.unreported = []

    def _work_of(self, request: Request) -> Work:
        work = Work()
        if not request.is_subagent:
            work = self._work[request.session] = self._work.pop(request.session, work)
            if len(self._work) > MAX_SESSIONS:
                del self._work[next(iter(self._work))]
        if todos := request.conversation.view(Todos).items:
            work.update(todos)
        return work
