"""sidecar status: each setting, where it comes from, and why a feature rests."""

import argparse
import json
import os

import msgspec

from sidecar import paths, settings, status_line, switches
from sidecar.display import printable

_PROBE_SECONDS = 0.05


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="for programs")
    parser.add_argument(
        "--line", action="store_true", help="the status cell, quota and spend, for a status bar"
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.line:
        return status_line.show()
    from sidecar.launch import service

    loaded = load()
    values = msgspec.structs.asdict(loaded.settings)
    resting = switches.resting(os.environ, loaded.settings) | _memory_resting(loaded.settings)
    warnings = [*loaded.ignored, *filter(None, [service.warning(os.environ)])]
    if arguments.json:
        sources = {key: loaded.sources.get(key, "default") for key in values}
        report = {"settings": values, "sources": sources, "resting": resting, "warnings": warnings}
        print(json.dumps(report | {"config_file": str(paths.config_file())}, indent=2))
        return 0
    width = max(map(len, values))
    for key, value in values.items():
        source = loaded.sources.get(key, "").replace(str(paths.config_file()), "config.toml")
        remarks = "; ".join(filter(None, [source and f"from {source}", resting.get(key)]))
        print(printable(f"{key:<{width}}  {shown(value):<8}  {remarks}").rstrip())
    print(f"\nSettings are saved in {printable(str(paths.config_file()))}")
    for warning in warnings:
        print(f"warning: {printable(warning)}")
    return 0


def load() -> settings.Loaded:
    """The settings that an agent started here would get."""
    return settings.load(os.environ, paths.current_project())


def shown(value: object) -> str:
    return printable(", ".join(value) if isinstance(value, tuple) else str(value)) or "-"


def _memory_resting(current: settings.Settings) -> dict[str, str]:
    from sidecar.services import engram_address

    if current.memory != "engram" or not engram_address.is_absent(os.environ, _PROBE_SECONDS):
        return {}
    return {"memory": "resting: no Engram server answers; `sidecar set memory local` needs none"}
