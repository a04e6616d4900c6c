"""sidecar status: what protects you and what does not, then each setting and where it comes from."""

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
    from sidecar.reports import protection

    loaded = load()
    values = msgspec.structs.asdict(loaded.settings)
    resting = switches.resting(os.environ, loaded.settings) | _memory_resting(loaded.settings)
    warnings = [*loaded.ignored, *filter(None, [service.warning(os.environ)])]
    findings = list(protection.findings(loaded.settings, paths.current_project()))
    protected, exposed = ([text for is_on, text in findings if is_on == wanted] for wanted in (True, False))
    if arguments.json:
        sources = {key: loaded.sources.get(key, "default") for key in values}
        report = {"settings": values, "sources": sources, "resting": resting, "warnings": warnings}
        more = {"protected": protected, "unprotected": exposed, "config_file": str(paths.config_file())}
        print(json.dumps(report | more, indent=2))
        return 0
    sections = {
        "With `sidecar run`, this protects you": protected,
        "Not covered": exposed,
        "Warnings": warnings,
    }
    for title, lines in sections.items():
        if lines:
            print(f"{title}:", *(f"  {printable(line)}" for line in lines), "", sep="\n")
    print(f"Settings, saved in {printable(str(paths.config_file()))} by `sidecar set KEY VALUE`:")
    width = max(map(len, values))
    for key, value in values.items():
        source = loaded.sources.get(key, "").replace(str(paths.config_file()), "config.toml")
        meaning = switches.MEANINGS[key] + f" (from {source})" * bool(source)
        print(printable(f"  {key:<{width}}  {shown(value):<7}  {meaning}"))
        if key in resting:
            print(f"  {'':<{width + 9}}  {resting[key]}")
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
    return {"memory": "not in use: no Engram server answers; `sidecar set memory local` needs none"}
