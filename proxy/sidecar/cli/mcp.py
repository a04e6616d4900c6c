import argparse
import os
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The project is the repository around the folder that the server is started in."


def run(arguments: argparse.Namespace) -> int:
    import trio

    from sidecar import logs
    from sidecar.toolbox import mcp_server
    from sidecar.toolbox.local import LocalToolbox

    logs.configure()
    toolbox = LocalToolbox(dict(os.environ), Path.cwd(), is_one_call=False)
    toolbox.offered()  # a bad setting is one clear line now, not a failure of every request
    trio.run(mcp_server.serve, toolbox)
    return 0
