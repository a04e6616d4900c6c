"""What a verdict costs: on the labelled cases, on large and hostile lines, and through `sidecar check`.

    bench/guard.py [COMMANDS.jsonl REPOSITORY...]

With a file of {"command": ...} lines, it judges them instead in a clone of each repository, in three states,
and lists each one stopped. They are never run.
"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from sidecar.verdicts import judge_command
from sidecar.workspace.git import Repository
from support.guard_cases import FILES, cases, git, situation
from support.workspace import SIDECAR

LARGE = {
    "a 1 MB here-document": "cat > a <<'X'\n" + "some text\n" * 99_000 + "X",
    "100 commands": "".join(f"cp src/{number} out/ && " for number in range(100)) + "ls",
    "rm with 5,000 paths": "rm -rf " + " ".join(f"build/{number}" for number in range(5000)),
    "100,000 nested substitutions (refused)": "$(" * 100_000,
    "eight nested loops (refused)": "for a in 1 2 3 4 5 6 7 8 9; do " * 8 + "rm a" + "; done" * 8,
}


def milliseconds(line):
    where = situation()
    start = time.thread_time()
    judge_command(line, where)
    return (time.thread_time() - start) * 1000


def report(name, lines):
    times = sorted(map(milliseconds, lines))
    median, slow = statistics.median(times), times[len(times) * 99 // 100]
    print(f"{name}, {len(lines):,}: median {median:.2f} ms, 99th percentile {slow:.2f} ms")


def check_seconds(*arguments, lines=()):
    data = "".join(json.dumps({"command": line}) + "\n" for line in lines)
    with tempfile.TemporaryDirectory() as home:
        start = time.perf_counter()
        command = [SIDECAR, "check", *arguments]
        subprocess.run(command, input=data, text=True, capture_output=True, cwd=home, env={"HOME": home})
        return time.perf_counter() - start


def main():
    labelled = [line for file in FILES for label in ("stop", "allow") for line in cases(file, label)]
    report("labelled cases", labelled)
    for name, line in LARGE.items():
        print(f"{name}: {milliseconds(line):.0f} ms")
    print(f"sidecar check: {min(check_seconds('ls') for _ in range(9)) * 1000:.0f} ms")
    print(f"sidecar check --jsonl, {len(labelled):,} lines: {check_seconds('--jsonl', lines=labelled):.2f} s")


def stops(lines, repository, home):
    project = home / repository.name
    git(home, "clone", "-q", str(repository.resolve()), project.name)
    elsewhere = re.compile(rf"(~|/Users/|/home/)[\w./-]*?/{re.escape(project.name)}(?![\w.-])")
    lines = [elsewhere.sub(str(project), line) for line in lines]
    words = {word.removeprefix(f"{project}/") for line in lines for word in re.findall(r"[\w./-]+", line)}
    states = {
        "clean": [],
        "unsaved work elsewhere": [".gitignore", "my-notes.md", ".env"],
        "unsaved work in every file named": words.intersection(Repository(project).tracked()),
    }
    for state, changed in states.items():
        for name in changed:
            if not (project / name).is_symlink():
                with (project / name).open("a") as file:
                    file.write("\n# unsaved\n")
        where = situation(project, home, project)
        verdicts = [(judge_command(line, where), line) for line in lines]
        stopped = [(verdict, line) for verdict, line in verdicts if verdict.rule]
        print(f"{project.name}, {state}: {len(stopped)} of {len(lines):,} stopped")
        for verdict, line in stopped:
            print(f"  {verdict.reason[:120]} {line[:100]!r}")


if __name__ == "__main__":
    if sys.argv[1:]:
        real = [json.loads(line)["command"] for line in Path(sys.argv[1]).read_text().splitlines()]
        report(sys.argv[1], real)
        for name in sys.argv[2:]:
            with tempfile.TemporaryDirectory() as folder:
                stops(real, Path(name), Path(folder).resolve())
    else:
        main()
