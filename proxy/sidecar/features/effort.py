"""One `effort` setting for every dialect: the nearest level that the model takes, if it takes any."""

from sidecar import models
from sidecar.features.base import Feature, Request

LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh")


def level_for(model: str, wanted: str) -> str | None:
    family = models.family_of(model)
    taken = family.efforts or tuple(family.budgets)
    if wanted == "off" or not taken:
        return None
    if wanted == "auto":
        wanted = "high" if "xhigh" in taken else "medium"
    # Between two that are as near, the higher: too little thought costs more than too much.
    return min(reversed(taken), key=lambda level: abs(LEVELS.index(level) - LEVELS.index(wanted)))


class Effort(Feature):
    name = "effort"

    async def prepare(self, request: Request) -> None:
        request.changes.effort = level_for(request.model, request.settings.effort)
