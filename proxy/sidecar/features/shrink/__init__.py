"""Smaller tool results: on arrival, and again when they are old and the cache allows it.

on arrival   kinds, programs → envelope, tidy → grouping → excerpt, abridge → references   (arrival.py)
later        ageing decides, stubs writes                                                   (revision.py)

`catalog` holds what both need to know of the history. The thresholds are in policies/shrink.toml.
"""

from sidecar.conversation import Result
from sidecar.features import recall
from sidecar.features.base import Context, Feature
from sidecar.features.shrink import arrival, revision
from sidecar.features.shrink.catalog import catalog_of


class Shrink(Feature):
    name = "shrink"

    def shape(self, context: Context, result: Result) -> None:
        if _may_cut(context):
            arrival.shorten(context, result, catalog_of(context, before=result))

    async def prepare(self, context: Context) -> None:
        if context.settings.cache_ttl == "1h":
            context.tuning.cache_ttl = "1h"
        if _may_cut(context) and not context.binds_history:
            await revision.age(context)


def _may_cut(context: Context) -> bool:
    return context.settings.shrink == "on" and recall.NAME in context.offered
