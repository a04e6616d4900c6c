"""Smaller tool results: on arrival, and again when they are old and the cache allows it.

on arrival   kinds, programs → envelope, tidy → grouping → excerpt, abridge → references   (arrival.py)
later        ageing decides, stubs writes                                                   (revision.py)

`catalog` holds what both need to know of the history. The thresholds are in policies/shrink.toml.
"""

from sidecar.conversation import Result
from sidecar.features.base import Feature, Request
from sidecar.features.savings import arrival, revision
from sidecar.features.savings.catalog import Catalog
from sidecar.ledger import archive


class Shrink(Feature):
    name = "shrink"

    def shape(self, request: Request, result: Result) -> None:
        if _may_cut(request):
            arrival.shorten(request, result, request.conversation.view_before(Catalog, result))

    async def prepare(self, request: Request) -> None:
        if request.settings.cache_ttl == "1h":
            request.changes.cache_ttl = "1h"
        if _may_cut(request) and not request.binds_history:
            await revision.age(request)


def _may_cut(request: Request) -> bool:
    return request.settings.shrink == "on" and archive.RECALL in request.conversation.offered
