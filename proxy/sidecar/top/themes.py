"""The dark and the light theme."""

from textual.theme import Theme

THEMES = {
    "dark": Theme(
        "sidecar-dark",
        primary="#39d7e5",
        success="#9ece6a",
        warning="#e0af68",
        accent="#ff9e64",
        error="#f7768e",
        secondary="#9aa7b2",
        foreground="#dfe6ec",
        background="#11161c",
        surface="#11161c",
        panel="#26313c",
        dark=True,
    ),
    "light": Theme(
        "sidecar-light",
        primary="#006d7d",
        success="#2e7d32",
        warning="#a66a00",
        accent="#d06a00",
        error="#c62828",
        secondary="#526c78",
        foreground="#1d2a31",
        background="#fafbfc",
        surface="#fafbfc",
        panel="#d9e3e8",
        dark=False,
    ),
}
