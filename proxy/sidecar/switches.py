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
    "variant": "a named overlay for the system prompt",
    "rtk": "run safe commands through rtk",
    "shrink": "cut large results, which can be recalled",
    "savings": "max also summarises a long history",
    "secrets": "hide credentials from the provider",
    "gate": "check the work when the model says it is done",
    "scratch": "a private folder for throwaway files",
    "memory": "remember summaries between conversations",
    "title": "a title for each conversation",
    "mode": "what the guard stops or asks about",
    "effort": "how hard the model thinks",
    "route": "offer Jev's planning to the model",
    "skills": "offer skills to the model",
    "toolbox": "offer the sidecar's tools to the model",
    "icons": "the icons in the window title",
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
        reasons["rtk"] = "resting: rtk is not on PATH"
    if current.gate == "on" and not has_jev:
        reasons["gate"] = "keyless checks only: no TYPESAFE_API_KEY"
    if current.route == "on" and not has_jev:
        reasons["route"] = "resting: no TYPESAFE_API_KEY"
    return reasons


def status_cell(current: settings.Settings, resting: Container[str], *more: str | None) -> str:
    """Empty when `icons` is off."""
    if current.icons == "off":
        return ""
    icons = zip(_WITH_ICONS, _ICONS[current.icons], strict=True)
    words = [icon for key, icon in icons if getattr(current, key) != "off" and key not in resting]
    words.append("unguarded" if current.mode == "off" else current.mode)
    return f"[{' '.join([*words, *filter(None, more)])}]"
