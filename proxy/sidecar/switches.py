"""The settings that people switch as they work: for the picker, `/optimizer`, `set` and `status`.

Those must all start quickly, so nothing here imports a feature that works on the wire.
"""

import shutil
from collections.abc import Container, Mapping
from typing import Any

from sidecar import settings, variants

SUMMARIES = {
    "caveman": "terser replies",
    "ponytail": "smaller solutions",
    "variant": "a named text for the system prompt",
    "rtk": "use rtk, a program that shortens output",
    "shrink": "cut large results, which can be recalled",
    "savings": "max also summarises a long history",
    "secrets": "hide credentials from the provider",
    "gate": "check the work when the model says it is done",
    "scratch": "a private folder for throwaway files",
    "memory": "remember summaries between conversations",
    "title": "a title for each conversation",
    "mode": "what the guard stops or asks about",
    "effort": "how hard the model thinks",
    "route": "offer the model planning by Jev, a service",
    "skills": "offer the model how-to guides",
    "toolbox": "offer the sidecar's tools to the model",
    "icons": "the icons in the window title",
}
MEANINGS = SUMMARIES | {
    "loops": "pause an agent that repeats itself",
    "undo": "record the project around each change",
    "confine": "keep the agent's writes inside the project",
    "budget": "the most dollars for one run",
    "daily_budget": "the most dollars for one day",
    "check": "a command that must pass at the end",
    "otlp": "where to send OpenTelemetry data",
    "cache_ttl": "how long the provider keeps its cache",
    "hotkey": "opens the settings while an agent runs",
    "theme": "the colours of `sidecar top`",
    "browser": "the program for the browser tool",
    "vision_model": "the model that describes images",
    "port": "the background proxy's port",
    "archive_mb": "the space for stored text",
    "archive_days": "how long cut text and checkpoints stay",
    "undo_mb": "the space for checkpoints",
    "hosts": "more model servers",
    "pass_through": "hosts to let by unprotected",
    "deny": "commands and tools to stop",
    "protected": "more paths to protect",
    "writable": "more paths that a confined agent may write",
    "secret_patterns": "patterns for more secrets",
    "allow_secrets": "values that are not secrets",
    "allow_secret_patterns": "patterns for values that are not secrets",
    "skill_folders": "more folders that hold skills",
}
_WITH_ICONS = ("caveman", "rtk", "ponytail", "memory", "title")
_ICONS = {
    "ascii": ("Cv", "Rk", "Pt", "En", "Tt"),
    "unicode": ("⛏️", "🗡️", "✂️", "🧠", "✍️"),
    "nerd": ("\uf066", "\uf489", "\uf0c4", "\uf472", "\uf044"),
}


def values(key: str) -> tuple[str, ...]:
    return ("off", *variants.available()) if key == "variant" else settings.choices(key)


def parse(key: str, typed: object) -> Any:
    value = settings.parse_value(key, typed)
    if key == "variant" and value != "off":
        variants.text_of(value)
    return value


def save(key: str, typed: object) -> Any:
    """Returns the value as it was saved."""
    settings.save(key, value := parse(key, typed))
    return value


def resting(env: Mapping[str, str], current: settings.Settings) -> dict[str, str]:
    """Why a feature that is on cannot do all its work, as far as can be told without asking a server."""
    reasons = {}
    has_jev = env.get("TYPESAFE_API_KEY", "").strip()
    if current.rtk == "on" and not shutil.which("rtk", path=env.get("PATH")):
        reasons["rtk"] = "not in use: rtk is not on PATH"
    if current.gate == "on" and not has_jev:
        reasons["gate"] = "Jev, an optional second opinion, needs TYPESAFE_API_KEY"
    if current.route == "on" and not has_jev:
        reasons["route"] = "not in use: Jev needs TYPESAFE_API_KEY"
    return reasons


def status_cell(current: settings.Settings, resting: Container[str], *more: str | None) -> str:
    """Empty when `icons` is off."""
    if current.icons == "off":
        return ""
    icons = zip(_WITH_ICONS, _ICONS[current.icons], strict=True)
    words = [icon for key, icon in icons if getattr(current, key) != "off" and key not in resting]
    words.append("unguarded" if current.mode == "off" else current.mode)
    return f"[{' '.join([*words, *filter(None, more)])}]"
