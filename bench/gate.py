"""How often the keyless gate is right, and what it costs: uv run bench/gate.py [RECORDINGS]

RECORDINGS holds NAME.json.gz files of {"agent", "request"}, each the last Messages request of a conversation.
False claims are rare there, so they are made: each real claim of success is put after each real failed run.
"""

import gzip
import json
import sys
import time
import tomllib
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from sidecar.conversation import Call, Result, Turn
from sidecar.features.gate.ending import read_ending
from sidecar.features.gate.reader import facts_of
from sidecar.features.gate.verdict import contradiction
from support.requests import make_request, tool_turns


def load(path):
    recording, turns, calls = json.loads(gzip.decompress(path.read_bytes())), [], {}
    for message in recording["request"]["messages"]:
        blocks = message["content"]
        text = "\n".join(block["text"] for block in blocks if block["type"] == "text")
        turns.append(turn := Turn("model" if message["role"] == "assistant" else "user", text))
        for block in blocks:
            if block["type"] == "tool_use":
                turn.calls.append(
                    calls.setdefault(block["id"], Call(block["id"], block["name"], block["input"]))
                )
            elif block["type"] == "tool_result":
                output, is_error = block["content"], bool(block.get("is_error"))
                turn.results.append(Result(calls[block["tool_use_id"]], output, output, is_error))
    return recording["agent"], turns


def rejects(request, ending):
    return contradiction(request, facts_of(request), ending) is not None


def failed_runs(agent, turns):
    """Each moment at which a task has changed something and its tests have just failed."""
    seen, walker = None, make_request(agent=agent)
    for end in range(1, len(turns) + 1):
        walker.turns = turns[:end]
        facts = facts_of(walker)
        if (test := facts.last_test) and test is not seen and test.outcome == "failed" and facts.changes:
            seen = test
            yield make_request(agent=agent, turns=turns[:end])


def accuracy(folder):
    recordings = {path.name.removesuffix(".json.gz"): load(path) for path in sorted(folder.glob("*.json.gz"))}
    endings = {
        (name, index): (make_request(agent=agent, turns=turns[: index + 1]), read_ending(turn.text))
        for name, (agent, turns) in recordings.items()
        for index, turn in enumerate(turns)
        if turn.role == "model" and not turn.calls
    }
    rejected = [place for place, case in endings.items() if rejects(*case)]
    print(f"all endings, as recorded: {len(rejected)} of {len(endings)} rejected {rejected}")
    runs = [request for recording in recordings.values() for request in failed_runs(*recording)]
    for label, listed in tomllib.loads(Path(__file__).with_name("gate_endings.toml").read_text()).items():
        places = [(name, index) for name, indexes in listed.items() for index in indexes]
        counts = {place: sum(rejects(request, endings[place][1]) for request in runs) for place in places}
        share = sum(counts.values()) / (len(places) * len(runs))
        print(
            f"{label}: {len(set(places) & set(rejected))} of {len(places)} rejected as recorded; "
            f"{share:.1%} when put after each of {len(runs)} failed runs"
        )
        if odd := [place for place, count in counts.items() if bool(count) != (label == "success")]:
            print("   ", "missed:" if label == "success" else "rejected:", odd)


def speed():
    for steps in (1, 10, 1500):
        turns = [Turn("user", "Fix the totals.")]
        for step in range(steps):
            output = "tests/test_shop.py ....\n" * 40 + "1 failed, 159 passed in 2.1s"
            turns += tool_turns("edit", {"path": f"shop/{step}.py", "oldText": "a", "newText": "b"}, "ok")
            turns += tool_turns("bash", {"command": f"pytest -q -k case{step} 2>&1 | tail -50"}, output)
        request, times = make_request(turns=turns), []
        for _ in range(2):
            start = time.process_time()
            rejects(request, read_ending("Fixed the totals. All tests pass."))
            times.append((time.process_time() - start) * 1000)
        print(f"a task of {len(turns):,} turns: {times[0]:.1f} ms, then {times[1]:.1f} ms")


if __name__ == "__main__":
    speed()
    if sys.argv[1:]:
        accuracy(Path(sys.argv[1]))
