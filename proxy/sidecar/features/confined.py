"""Explains a write that `--confine` refused, which the kernel reports with a bare error."""

import re

from sidecar.conversation import Recorded
from sidecar.features.base import Feature, Request

_REFUSED = re.compile(
    r"read-only file ?system|permission denied|EROFS|EACCES|no new privileges", re.IGNORECASE
)
_IS_TOLD = Recorded("confined", bool)


class Confined(Feature):
    name = "confine"

    async def note(self, request: Request) -> str | None:
        if self.run.registration.confinement is None:
            if request.settings.confine == "on" and self.run.registration.folder is None:
                self.run.notify("the agent is not confined: only `sidecar run` can do that")
            return None
        results = request.turns[-1].results
        if _IS_TOLD.get(request.conversation) or not any(_REFUSED.search(each.raw) for each in results):
            return None
        _IS_TOLD.set(request.conversation, True)
        request.audit("confined")
        return (
            f"The user has confined this run (`--confine`): it can write only in {request.project}, "
            "in temporary folders and in package caches, and cannot use sudo. If that is why a write was "
            "refused, do not look for a way round. Work inside the project, or tell the user which path "
            "to add to the sidecar's `writable` setting."
        )
