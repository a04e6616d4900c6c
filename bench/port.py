"""What the ways in cost: a start, a tunnelled download, and a turn through `run` and through the service."""

import socket
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))


import psutil

from support.port import (
    ANTHROPIC,
    after_eval,
    ask,
    client_for,
    read_head,
    request_body,
    send_to_port,
    serving,
    tcp_server,
)
from support.provider import Provider
from support.workspace import Workspace

DOWNLOAD_MB = 1000
PIECE = bytes(1 << 20)


def median_ms(action, times):
    def once():
        start = time.perf_counter()
        action()
        return 1000 * (time.perf_counter() - start)

    return statistics.median(once() for _ in range(times))


def starts(workspace):
    """Until the agent runs, and until its first reply. The agent is `date`, or one that is idle."""

    def until_agent():
        start = time.time()
        return 1000 * (float(workspace.sidecar("run", "--", "date", "+%s.%N").stdout) - start)

    def until_reply():
        start = time.perf_counter()
        with workspace.running() as env:
            ask(env).raise_for_status()
            return 1000 * (time.perf_counter() - start)

    return [statistics.median(measure() for _ in range(9)) for measure in (until_agent, until_reply)]


def tunnel(env, megabytes):
    """Milliseconds to connect and download, through the port if `env` names one."""

    def send(client):
        for _ in range(megabytes):
            client.sendall(PIECE)

    def download():
        if env:
            read_head(connection := send_to_port(env, f"CONNECT 127.0.0.1:{port}"))
        else:
            connection = socket.create_connection(("127.0.0.1", port))
        with connection:
            while connection.recv_into(buffer):
                pass

    buffer = bytearray(PIECE)
    with tcp_server(send) as port:
        return median_ms(download, 3 if megabytes else 200)


def turn(env):
    """One turn of a conversation that begins with 20 KB."""
    messages = [{"role": "user", "content": "Sum up: " + "some plain words " * 1200}]

    def post():
        reply = client.post(f"{ANTHROPIC}/v1/messages", json=request_body(messages)).json()
        messages.extend(
            [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": "More"}]
        )

    with client_for(env) as client:
        return median_ms(post, 40)


def main():
    with Provider() as provider, tempfile.TemporaryDirectory() as folder:
        provider.default = "Noted."
        workspace = Workspace(Path(folder), provider)
        print("run: agent started {:.0f} ms, first reply {:.0f} ms".format(*starts(workspace)))
        bare = turn(workspace.env)
        with workspace.running() as env:
            print(f"run: {turn(env) - bare:.1f} ms added to a turn")
            ours = [each for each in psutil.Process().children(recursive=True) if each.cmdline()[1] != "-c"]
            print(
                f"run: {sum(each.memory_info().rss for each in ours) / 1e6:.0f} MB in {len(ours)} processes"
            )
            print(f"tunnel: {tunnel(env, 0) - tunnel(None, 0):.1f} ms added to a connection")
            speeds = (1000 * DOWNLOAD_MB / tunnel(through, DOWNLOAD_MB) for through in (env, None))
            print("tunnel: {:.0f} MB/s, against {:.0f} MB/s direct".format(*speeds))
        with serving(workspace) as service:
            env = after_eval(workspace, "env")
            print(f"service: {turn(env) - bare:.1f} ms added to a turn")
            print(f"service: `sidecar env` takes {median_ms(lambda: workspace.sidecar('env'), 9):.0f} ms")
            print(f"service: {psutil.Process(service.pid).memory_info().rss / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
