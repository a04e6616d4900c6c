"""The window title: what is on and what has happened, before the agent's own title."""

from collections.abc import Container

from sidecar.display import printable
from sidecar.relay.link import State
from sidecar.settings import Settings

SAVE, RESTORE = b"\x1b[22;0t", b"\x1b[23;0t"
_FEATURES = ("caveman", "rtk", "ponytail", "memory", "title")
_ICONS = {
    "ascii": ("Cv", "Rk", "Pt", "En", "Tt"),
    "unicode": ("⛏️", "🗡️", "✂️", "🧠", "✍️"),
    "nerd": ("\uf066", "\uf489", "\uf0c4", "\uf472", "\uf044"),
}
_MAX_NOTICE_CHARS = 80


def status_text(settings: Settings, resting: Container[str], state: State, notice: str = "") -> str:
    """Empty when `icons` is off."""
    if settings.icons == "off":
        return ""
    words = [
        icon
        for key, icon in zip(_FEATURES, _ICONS[settings.icons], strict=True)
        if getattr(settings, key) != "off" and key not in resting
    ]
    words.append("unguarded" if settings.mode == "off" else settings.mode)
    if stopped := state.tally.get("stopped"):
        words.append(f"{stopped} stopped")
    if state.verdict:
        words.append(state.verdict)
    if notice:
        words.append(f"! {notice[:_MAX_NOTICE_CHARS]}")
    return f"[{' '.join(words)}]"


def sequence(*parts: str) -> bytes:
    return f"\x1b]0;{printable(' '.join(filter(None, parts)))}\x07".encode()
