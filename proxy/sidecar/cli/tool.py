import argparse
import os
import sys
from pathlib import Path

from sidecar import jsonio, paths, settings
from sidecar.display import printable
from sidecar.errors import SidecarError
from sidecar.jsonio import Json
from sidecar.toolbox import registry


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="the tool; leave it out to list them")
    parser.add_argument("json", nargs="?", default="{}", metavar="JSON", help="its arguments; - reads stdin")
    parser.add_argument("--describe", action="store_true", help="show what the tool does and takes")


def run(arguments: argparse.Namespace) -> int:
    if arguments.name is None:
        loaded = settings.load(os.environ, paths.current_project())
        for name, reason in registry.missing(os.environ, loaded.settings).items():
            print(f"{name:16}{reason or 'ready'}")
        return 0
    import trio

    from sidecar import logs
    from sidecar.toolbox import calling
    from sidecar.toolbox.local import LocalToolbox

    entry = registry.named(arguments.name)
    if arguments.describe:
        tool = calling.definition(entry)
        print(tool.description, jsonio.dumps(tool.schema).decode(), sep="\n\n")
        return 0
    logs.configure()
    toolbox = LocalToolbox(dict(os.environ), Path.cwd(), is_one_call=True)
    output = trio.run(toolbox.call, entry, _parsed(arguments.json))
    stream = sys.stderr if output.is_error else sys.stdout
    text = printable(output.text, keep="\n\t") if stream.isatty() else output.text
    stream.buffer.write(f"{text}\n".encode())
    return int(output.is_error)


def _parsed(written: str) -> Json:
    try:
        parsed = jsonio.loads(sys.stdin.buffer.read() if written == "-" else written)
    except ValueError as error:
        raise SidecarError(f"the arguments are not JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise SidecarError('the arguments must be a JSON object, such as {"path": "README.md"}')
    return parsed
