"""Errors whose message is fit to show a person, on one line.

SidecarError
├── SettingsError     a setting, a policy or a file that holds one is wrong
├── StateError        the state folder or the ledger cannot be used
├── Refused           a model request that must not go upstream
└── BrokenReply       the provider's reply cannot be read
    └── LostProvider  the connection broke in mid-reply
"""


def cannot_import(error: ImportError) -> str:
    cause = str(error).partition("\n")[0] or "an import failed"
    return f"the installation is broken ({cause}): reinstall agent-sidecar, and check PYTHONPATH"


class SidecarError(Exception):
    pass


class SettingsError(SidecarError):
    pass


class StateError(SidecarError):
    pass


class Refused(SidecarError):
    def __init__(self, message: str, status: int = 400, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class BrokenReply(SidecarError):
    pass


class LostProvider(BrokenReply):
    pass
