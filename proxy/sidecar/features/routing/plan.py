"""A plan for sharing out a task. Whatever Jev answers, or if it does not, the plan is a valid one."""

import re
from typing import Literal

import msgspec

from sidecar.jsonio import Json
from sidecar.prompts import list_items
from sidecar.services import jev

type Tier = Literal["fast", "smart", "slow", "task"]

MAX_SLICES = 32
SLICE_CHARS = 600  # of each, as Jev sees it
MODES = {
    "direct": "Small enough to do at once, with no subagent.",
    "single": "One focused job for one subagent.",
    "parallel": "Several jobs, none of which needs another's result.",
    "dag": "Several jobs, where later ones need the results of earlier ones.",
}
AGENTS = {
    "scout": "Only reading and searching; nothing is changed.",
    "fast": "Routine or mechanical implementation.",
    "smart": "Hard reasoning, design across modules, or finding a root cause.",
    "reviewer": "A strict review of work that exists.",
}
PINNABLE = (*AGENTS, "deep-worker")
TIERS: dict[Tier, str] = {
    "fast": "Mechanical or single-file edits, or writing tests.",
    "smart": "Reasoning across modules, or a subtle bug.",
    "slow": "Review or deep analysis of a great deal of text.",
    "task": "Work on the critical path that deserves the largest budget.",
}
_TASK_CLASSES = {"scout": "research", "smart": "smart", "deep-worker": "smart", "reviewer": "review"}
_READS = re.compile(r"\b(?:read|inspect|check|audit|search|investigate)\b", re.IGNORECASE)
_WRITES = re.compile(
    r"\b(?:fix|add|write|implement|update|change|remove|delete|refactor|create)\b", re.IGNORECASE
)


class Slice(msgspec.Struct, rename="camel", omit_defaults=True):
    id: str
    agent: str
    task_class: str
    depends_on: list[str]
    target: str
    change: str
    acceptance: str
    model: Tier
    resolved_model: str = ""
    thinking: str = ""


class Plan(msgspec.Struct, rename="camel"):
    version: int
    mode: str
    rationale: str
    slices: list[Slice]
    recommended_gate: Literal["light", "heavy"]


def parts_of(task: str) -> dict[str, str]:
    """By slice id: one for each item of a list. A line that only introduces the list is not a job."""
    lead, *items = list_items(task)
    is_heading = any(items) and lead.endswith(":")
    parts = [part for part in (items if is_heading else [lead, *items]) if part] or [task]
    if len(parts) > MAX_SLICES:
        parts[MAX_SLICES - 1 :] = ["\n".join(parts[MAX_SLICES - 1 :])]
    return {f"slice_{number}": part for number, part in enumerate(parts, 1)}


def state_for(task: str) -> Json:
    candidates = [{"id": id, "change": part[:SLICE_CHARS]} for id, part in parts_of(task).items()]
    return {"task": task[: 20 * SLICE_CHARS], "candidates": candidates}


def questions_for(task: str) -> Json:
    questions = {"mode": jev.choice("How should `task` be shared out?", MODES)}
    for index, id in enumerate(parts_of(task)):
        subject = f"`candidates[{index}].change`"
        questions[f"agent_{id}"] = jev.choice(f"Which kind of agent should do {subject}?", AGENTS)
        questions[f"model_{id}"] = jev.choice(f"Which tier of model does {subject} need?", TIERS)
    return questions


def build(task: str, answers: jev.Answers, pinned: str | None) -> Plan:
    parts, mode = parts_of(task), answers.label("mode") or ""
    if mode not in MODES:
        mode = "dag"  # in the order given, which is right whether or not the parts depend on each other
    if mode == "single" or (mode != "direct" and len(parts) == 1):
        mode, parts = "single", {"slice_1": task}
    slices: list[Slice] = []
    for id, text in parts.items() if mode != "direct" else ():
        # For a whole list in one slice, the answers about its first item say nothing.
        about = answers if len(parts) == len(parts_of(task)) else jev.Answers({})
        after = [slices[-1].id] if slices and mode == "dag" else []
        slices.append(_slice(id, text, about, pinned, after))
    return Plan(1, mode, MODES[mode], slices, "heavy" if len(slices) > 1 else "light")


def _slice(id: str, text: str, answers: jev.Answers, pinned: str | None, after: list[str]) -> Slice:
    agent = answers.label(f"agent_{id}") or ""
    if pinned in PINNABLE:
        agent = pinned
    elif agent not in AGENTS:
        agent = "scout" if _READS.search(text) and not _WRITES.search(text) else "fast"
    task_class = _TASK_CLASSES.get(agent, "routine")
    usual: Tier = "smart" if task_class == "smart" else "fast"
    tier = next((tier for tier in TIERS if tier == answers.label(f"model_{id}")), usual)
    only_reports = agent in ("scout", "reviewer")
    acceptance = "Findings name their files and lines." if only_reports else "Its checks pass."
    return Slice(id, agent, task_class, after, text.partition("\n")[0][:60], text, acceptance, tier)
