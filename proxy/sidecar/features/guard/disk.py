"""The files as a line would find them, after what it has done so far."""

# ruff: noqa: PTH112  (pathlib raises on a path that is too long, or not ours to see)

import os.path
from dataclasses import dataclass, field

from sidecar.features.guard import marks
from sidecar.features.guard.places import Places

SOCKETS = ("/dev/tcp/", "/dev/udp/")  # as bash spells them

_MAX_APPENDED = 100_000


@dataclass(slots=True)
class Disk:
    places: Places
    written: dict[str, str] = field(default_factory=dict)
    made: set[str] = field(default_factory=set)  # folders

    def has_folder(self, path: str) -> bool:
        return path in self.made or os.path.isdir(path)

    def make_folder(self, path: str) -> None:
        self.made.add(os.path.normpath(path))

    def written_to(self, path: str) -> str | None:
        return self.written.get(os.path.normpath(path))

    def read(self, path: str) -> str:
        if (known := self.written_to(path)) is not None:
            return known
        if path.startswith(SOCKETS):
            return marks.DOWNLOAD
        if not self.places.is_credential(path):
            return marks.UNKNOWN
        return marks.PICKED if self.places.is_token(path) else marks.SECRET

    def write(self, path: str, text: str, *, appends: bool = False) -> None:
        if appends:
            before = self.read(path)
            text = f"{before if len(before) < _MAX_APPENDED else marks.derived(before)}\n{text}"
        self.written[os.path.normpath(path)] = text
