"""Times `read`, `edit` and `search` through a running `sidecar mcp`, and `search` against bare ripgrep.

The corpus is a copy of the Python sources of the packages that are installed here.
"""

import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import psutil
import trio
from mcp import Client, StdioServerParameters

from sidecar.toolbox import programs

ROUNDS = 30
LINES = 10_000
PATTERNS = {"rare": "NotImplementedError.*abstract", "common": r"def \w+\(self", "absent": "no_such_name"}


def copy_corpus(target: Path) -> list[Path]:
    packages = Path(sysconfig.get_path("purelib"))
    for source in packages.rglob("*.py"):
        copy = target / source.relative_to(packages)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
    return sorted(target.rglob("*.py"))


async def timed(client: Client, tool: str, **arguments: str) -> tuple[float, str]:
    started = time.perf_counter()
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return (time.perf_counter() - started) * 1000, result.content[0].text


async def read_and_edit(client: Client, path: Path, source: str) -> None:
    times: dict[str, list[tuple[float, float]]] = {}
    [server] = psutil.Process().children()

    async def measure(label: str, tool: str, **arguments: str) -> str:
        before = sum(server.cpu_times()[:2])
        milliseconds, text = await timed(client, tool, **arguments)
        times.setdefault(label, []).append((milliseconds, (sum(server.cpu_times()[:2]) - before) * 1000))
        return text.split()[0]

    for number in range(ROUNDS):
        path.write_text(source.replace("\n", f" #{number}\n"))  # no line has been seen before
        await measure("read, first time", "read", path=path.name)
        header = await measure("read again", "read", path=path.name)
        header = await measure("edit", "edit", input=f"{header}\nPUT 5000:\n+# edit {number}")
        path.write_text(f"# moved\n{path.read_text()}")
        await measure("edit, stale tag", "edit", input=f"{header}\nPUT 5000:\n+# stale {number}")
    for label, values in times.items():
        wall, cpu = zip(*values[1:], strict=True)  # the first round pays for imports
        median, mean_cpu = statistics.median(wall), statistics.mean(cpu)
        print(f"{label:24}{median:7.1f} ms  fastest {min(wall):.1f} ms  server CPU {mean_cpu:.1f} ms")


async def search(client: Client, project: Path) -> None:
    files = copy_corpus(project / "corpus")
    print(f"{len(files):,} files, {sum(file.stat().st_size for file in files) >> 20} MB")
    for label, pattern in PATTERNS.items():
        ours, bare = [], []
        for _ in range(ROUNDS):
            milliseconds, text = await timed(client, "search", pattern=pattern, path="corpus")
            ours.append(milliseconds)
            started = time.perf_counter()
            command = [programs.find(os.environ, "rg"), "--smart-case", "-n", pattern, "corpus"]
            subprocess.run(command, cwd=project, capture_output=True)
            bare.append((time.perf_counter() - started) * 1000)
        mine, theirs = statistics.median(ours), statistics.median(bare)
        print(
            f"search, {label:16}{mine:7.1f} ms  rg {theirs:.1f} ms  {mine / theirs:.2f}x ",
            text.splitlines()[-1],
        )


async def main(folder: Path) -> None:
    project = folder / "project"
    project.mkdir()
    files = sorted(Path(trio.__file__).parent.rglob("*.py"))
    sources = (file.read_text() for file in files if "_tests" not in file.parts)
    source = "".join("".join(sources).splitlines(keepends=True)[:LINES])
    env = {"HOME": str(folder / "home"), "PATH": os.environ["PATH"]}
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "sidecar", "mcp"], env=env, cwd=project
    )
    async with Client(server) as client:
        await read_and_edit(client, project / "big.py", source)
        await search(client, project)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        trio.run(main, Path(temporary))
