"""Importing a library without the optional ones that it would load if it found them."""

import importlib
import sys


def import_without(module: str, *unwanted: str) -> None:
    blocked = [name for name in unwanted if name not in sys.modules]
    sys.modules.update(dict.fromkeys(blocked))  # type: ignore[arg-type]  # None makes an import fail
    try:
        importlib.import_module(module)
    finally:
        for name in blocked:
            del sys.modules[name]
