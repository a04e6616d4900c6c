"""What checkpoints cost in a large project, against a snapshot by a shadow git repository.

uv run bench/undo.py [FILES ...]      by default 25000 250000
"""

import argparse
import contextlib
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from sidecar.settings import Settings
from sidecar.workspace import checkpoints, revert, store, watch
from support.provider import Provider, shell
from support.trees import git
from support.workspace import Workspace

FILES_IN_A_FOLDER = 12
ROUNDS = 20
CALL_SECONDS = 0.05
TOOLS = [{"name": "bash", "input_schema": {"type": "object", "properties": {"command": {"type": "string"}}}}]


def grow(root, count):
    """Packed, as after a clone."""
    chance, files = random.Random(1), []
    with subprocess.Popen(
        ["git", "fast-import", "--quiet", "--depth=0"], cwd=root, stdin=subprocess.PIPE
    ) as importer:
        importer.stdin.write(b"commit refs/heads/main\ncommitter t <t@example.com> 0 +0000\ndata 0\n")
        for number in range(count):
            folder = number // FILES_IN_A_FOLDER
            name = f"d{folder // 400}/d{folder // 20}/d{folder}/f{number}.py"
            text = f"value = '{chance.randbytes(100).hex()}'\n" * chance.randint(1, 18)
            importer.stdin.write(f"M 644 inline {name}\ndata {len(text)}\n{text}\n".encode())
            files.append(root / name)
    git(root, "reset", "--hard")
    return files


def edit(files):
    for file in random.sample(files, 3):
        file.write_text(f"value = {random.random()}\n")


def timed(work):
    """Milliseconds on the clock, and of CPU."""

    def now():
        used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return time.perf_counter(), sum(each.ru_utime + each.ru_stime for each in used)

    start = now()
    work()
    return [1000 * (after - before) for before, after in zip(start, now(), strict=True)]


def show(name, *samples):
    clock, cpu = map(statistics.median, zip(*samples, strict=True))
    print(f"  {name:58}{clock:10,.1f} ms{cpu:10,.1f} ms of CPU", flush=True)


def size_of(folder):
    files = (path.stat() for path in folder.rglob("*") if path.is_file())
    return sum(status.st_size for status in files if status.st_nlink == 1) / 1e6


def shadow(root, folder, files):
    """With the project's objects and index to start from, which is the kindest way."""
    subprocess.run(["git", "init", "-q", "--bare", folder], check=True)
    (folder / "objects/info/alternates").write_text(f"{root}/.git/objects\n")
    (folder / "index").write_bytes((root / ".git/index").read_bytes())

    def snapshot():
        for command in (["add", "-A"], ["write-tree"]):
            git(root, f"--git-dir={folder}", f"--work-tree={root}", *command)

    show("shadow git: one snapshot", *(edit(files) or timed(snapshot) for _ in range(ROUNDS)))


def in_process(root, files):
    points = checkpoints.Checkpoints(root, Settings())
    show("first checkpoint, in the background", timed(points.prepare))
    print(f"  {'the store':58}{size_of(store.all_stores()):10,.1f} MB")
    points.close()
    show("the same, in a later run", timed(points.prepare))

    def step():
        opened = points.begin("make")
        edit(files)
        assert len(points.finish(opened)) == 3

    show("both looks of a step", *(timed(step) for _ in range(ROUNDS)))
    show("undoing it", timed(lambda: revert.apply(points, revert.plan(points, None), "undo")))
    points.close()
    with contextlib.closing(points), contextlib.ExitStack() as patched:
        patched.callback(setattr, watch, "_LOCAL", watch._LOCAL)
        watch._LOCAL = set()
        points.prepare()
        show("both looks of a step, without inotify", *(timed(step) for _ in range(3)))


def through_a_run(workspace, files, undo):
    """A model answers at once with a call; the agent edits three files, and sends the result."""
    messages = [{"role": "user", "content": "Build it."}]
    env = {"SIDECAR_UNDO": undo, "SIDECAR_LOOPS": "off", "ANTHROPIC_BASE_URL": workspace.provider.url}
    with workspace.running(env=env) as env, httpx.Client(trust_env=False, timeout=600) as client:

        def turn():
            body = {"model": "claude-sonnet-4-6", "max_tokens": 99, "tools": TOOLS, "messages": messages}
            headers = {"x-api-key": "dummy", "anthropic-version": "2023-06-01"}
            reply = client.post(f"{env['ANTHROPIC_BASE_URL']}/v1/messages", json=body, headers=headers)
            (call,) = reply.raise_for_status().json()["content"]
            messages.append({"role": "assistant", "content": [call]})
            result = {"type": "tool_result", "tool_use_id": call["id"], "content": "ok"}
            messages.append({"role": "user", "content": [result]})

        workspace.provider.script(shell("ls"))
        first = timed(turn)[0]
        (proxy,) = (each for each in psutil.Process().children(recursive=True) if "serve" in each.cmdline())
        while proxy.cpu_percent(1) > 2:
            pass
        workspace.provider.default, turns = shell("./build"), []
        for _ in range(ROUNDS):
            turns.append(timed(turn)[0])
            edit(files)
            time.sleep(CALL_SECONDS)
        memory = proxy.memory_info().rss / 1e6
    print(f"  {f'a turn with a changing call, undo = {undo}':58}{statistics.median(turns):10,.1f} ms", end="")
    print(f"   first reply, a read: {first:,.0f} ms; the proxy: {memory:.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=int, default=[25_000, 250_000])
    for count in parser.parse_args().files:
        with tempfile.TemporaryDirectory(prefix="undo-bench-") as folder, Provider() as provider:
            os.environ["XDG_STATE_HOME"] = f"{folder}/state"
            workspace = Workspace(Path(folder), provider)
            files = grow(workspace.project, count)
            print(f"{count:,} files")
            shadow(workspace.project, Path(folder, "shadow"), files)
            in_process(workspace.project, files)
            through_a_run(workspace, files, "off")
            through_a_run(workspace, files, "on")


main()
