"""The rules that one call breaks, and how much work it has taken to find them."""

from sidecar.features.guard import checks, marks
from sidecar.features.guard.places import absolute
from sidecar.features.guard.process import Process
from sidecar.features.guard.rules import Effect, Finding
from sidecar.features.guard.scene import Scene
from sidecar.features.guard.shell import Shell
from sidecar.syntax import Unreadable

CHARS_PER_STEP = 200


class Inspector:
    def __init__(self, scene: Scene) -> None:
        self.findings: list[Finding] = []
        self.steps = 0
        self._scene = scene
        self._strict = scene.settings.mode != "guard"

    def note(self, rule: str, subject: str) -> None:
        self.findings.append(Finding(rule, subject))

    def spend(self, text: str, steps: int = 1) -> None:
        self.steps += steps + len(text) // CHARS_PER_STEP
        if self.steps > self._scene.max_steps:
            raise Unreadable("it has too many steps")

    def touch(self, effect: Effect, path: str) -> None:
        self.steps += 2 + len(path) // CHARS_PER_STEP
        for rule in self._scene.places.rules_for(effect, path, strict=self._strict):
            self.note(rule, path)

    def check(self, process: Process, shell: Shell) -> None:
        settings = self._scene.settings
        for rule in checks.broken_by(process, shell.variables):
            self.note(rule, str(process))
        if any(checks.is_denied(process, pattern) for pattern in settings.deny):
            self.note("denied", str(process))
        for effect, word in checks.effects_of(process):
            self.spend(word)
            self.touch(effect, process.path(word))
            if effect == "send" and marks.holds_secret(process.read(word)):
                self.note("exfiltration", str(process))
            if shell.stuck_in and effect in ("delete", "wipe"):
                self._after_failed_cd(effect, absolute(word, shell.stuck_in))
        for path in map(process.path, checks.may_read(process)):
            if self._strict or settings.protected or "sidecar/service/" in path:  # its keys, in every mode
                self.touch("read", path)

    def _after_failed_cd(self, effect: Effect, path: str) -> None:
        if any(self._scene.places.rules_for(effect, path, strict=False)):
            self.note("failed-cd", path)
