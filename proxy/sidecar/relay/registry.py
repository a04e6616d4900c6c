"""The features, in the order in which their hooks are called."""

import importlib
import importlib.util

from sidecar.features.base import Feature

# Secrets are put back before the guard judges a call, and a command is rewritten only after both.
_FEATURES = """
features.secrets:Secrets features.guard:Guard features.person:PersonTools features.rewrite:Rewrite
shell.wire:ShellSeam
features.optimizer:Optimizer features.overlays:Overlays features.scratch:Scratch features.effort:Effort
features.title:Title features.memory:Memory features.skills:Skills features.routing:Routing
features.shrink:Shrink features.recall:Recall features.compaction:Compaction features.gate:Gate
toolbox.wire:Toolbox features.receipts:Receipts
"""


def features() -> list[type[Feature]]:
    found = []
    for entry in _FEATURES.split():
        module, name = entry.split(":")
        try:
            found.append(getattr(importlib.import_module(f"sidecar.{module}"), name))
        except (ImportError, AttributeError, SyntaxError):
            continue
    return found
