import random
import time

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from sidecar.cli import main
from sidecar.conversation import Call
from sidecar.features.savings import recall
from sidecar.ledger import archive, audit, prune
from sidecar.ledger.selection import select
from sidecar.ledger.store import Ledger
from support.relay import Stage
from support.requests import make_request

TEXT = "one\r\ntwo f(x)\n\x1b[31mthree\n" + "a" * 5000 + "!\nlast \u2028 line"
DAY = 86400


async def ask(text=TEXT, **args):
    request = make_request()
    archive_id = archive.put(request.run.ledger, request.conversation.id, text)
    return await recall.Recall(request.run).serve(
        request, Call("1", archive.RECALL, {"id": archive_id} | args)
    )


@given(st.text(st.characters() | st.sampled_from("\n\r\ud83d")))
def test_any_text_comes_back_exactly(text):
    ledger = Ledger(None)
    assert "".join(line for _, line in select(ledger, archive.put(ledger, "c", text))) == text


@pytest.mark.parametrize(
    ("args", "text"),
    [
        ({}, TEXT),
        ({"grep": None, "lines": ""}, TEXT),
        ({"id": int(archive.id_of(TEXT))}, TEXT),
        ({"lines": "1-2"}, "one\r\ntwo f(x)\n"),
        ({"lines": [1, 2]}, "one\r\ntwo f(x)\n"),
        ({"lines": "2, 1-2, 5-"}, "one\r\ntwo f(x)\nlast \u2028 line"),
        ({"lines": 2}, "two f(x)\n"),
        ({"grep": "^one$|two"}, "1:one\r\n2:two f(x)\n"),
        ({"grep": "f("}, "2:two f(x)\n"),
        ({"grep": "e", "lines": "4-"}, "5:last \u2028 line"),
        ({"grep": "^(a+)+$"}, "No line matches."),
    ],
)
async def test_whole_by_lines_or_by_pattern(args, text):
    assert await ask(**args) == recall.Answer(text)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ({"id": "123"}, "nothing is archived"),
        ({"id": "\ud83d"}, "nothing is archived"),
        ({"lines": "the end"}, "must look like"),
        ({"lines": "4-2"}, "ends before"),
        ({"lines": "90-"}, "only 5 lines"),
        ({"grep": "(?<=x)y"}, "look-around"),
    ],
)
async def test_mistakes_are_explained(args, words):
    answer = await ask(**args)
    assert answer.is_error
    assert words in answer.text


async def test_a_huge_text_comes_in_pages():
    text = ("x" * 99 + "\n") * 3000
    first, _, advice = (await ask(text)).text.rpartition("[")
    assert 'lines="2001-"' in advice
    assert first + (await ask(text, lines="2001-")).text == text


def test_the_command_prints_exactly(capsysbinary):
    archive_id = archive.put(Ledger.default(), "c", TEXT)
    for options, status, printed in [
        ([], 0, TEXT),
        (["--lines", "3"], 0, "\x1b[31mthree\n"),
        (["--grep", "two", "-n"], 0, "2:two f(x)\n"),
        (["--grep", "absent"], 1, ""),
    ]:
        assert main(["recall", archive_id, *options]) == status
        assert capsysbinary.readouterr().out == printed.encode()
    assert main(["recall", "42"]) == 2


def add(ledger, conversation, text, *, archived_days_ago, seen_days_ago):
    archive_id = archive.put(ledger, conversation, text)
    ledger.write(
        "UPDATE archive SET used = ? WHERE id = ?", (time.time() - archived_days_ago * DAY, archive_id)
    )
    ledger.write(
        "INSERT INTO conversations (id, started, seen, agent, dialect, opening, prefix)"
        " VALUES (?, 0, ?, '', '', '', '')",
        (conversation, time.time() - seen_days_ago * DAY),
    )
    ledger.write("INSERT INTO texts VALUES (?, 'step', 'digest', NULL)", (conversation,))
    return archive_id


def test_prune_drops_old_originals_but_keeps_what_was_sent(capsys):
    ledger = Ledger.default()
    resumed = add(ledger, "resumed", "one", archived_days_ago=90, seen_days_ago=1)
    idle = add(ledger, "idle", "two", archived_days_ago=90, seen_days_ago=90)
    add(ledger, "ancient", "three", archived_days_ago=400, seen_days_ago=400)

    assert main(["prune", "--dry-run"]) == 0
    assert "Would drop: 2 archived originals" in capsys.readouterr().out
    assert archive.get(ledger, idle) == "two"

    assert main(["prune"]) == 0
    assert (archive.get(ledger, resumed), archive.get(ledger, idle)) == ("one", None)
    assert sorted(ledger.query("SELECT conversation FROM texts")) == [("idle",), ("resumed",)]


def test_over_the_size_limit_the_least_recently_used_go_and_the_file_shrinks():
    ledger = Ledger.default()
    ids = [
        add(
            ledger,
            f"c{age}",
            random.Random(age).randbytes(400_000).hex(),
            archived_days_ago=age,
            seen_days_ago=age,
        )
        for age in (3, 1, 4, 2)
    ]
    pages = ledger.query("PRAGMA page_count")[0][0]
    prune.carry_out(ledger, prune.plan(ledger, days=30, megabytes=1))
    assert [bool(archive.get(ledger, each)) for each in ids] == [False, True, False, True]
    assert ledger.query("PRAGMA page_count")[0][0] < 0.6 * pages


def test_the_size_limit_also_bounds_the_records_of_what_was_sent():
    ledger = Ledger.default()
    for age in (3, 1, 4, 2):
        add(ledger, f"c{age}", f"small {age}", archived_days_ago=age, seen_days_ago=age)
        ledger.write("UPDATE texts SET record = randomblob(300000) WHERE conversation = ?", (f"c{age}",))
        audit.add(ledger, f"c{age}", "stopped", {"command": "x" * 100_000})
    prune.when_due(ledger, days=30, megabytes=1)
    for table in ("texts", "audit"):
        assert sorted(ledger.query(f"SELECT conversation FROM {table}")) == [("c1",), ("c2",)]
    prune.when_due(ledger, days=30, megabytes=0)
    assert ledger.query("SELECT id FROM conversations") == [("c1",)]


async def test_the_proxy_prunes_by_itself(nursery, provider, tmp_path):
    stage = Stage(nursery, provider, tmp_path)
    await stage.start()
    idle = add(stage.run.ledger, "idle", "two", archived_days_ago=90, seen_days_ago=90)
    provider.script("Hello.")
    await stage.chat().say("Hello.")
    with trio.fail_after(60):
        while archive.get(stage.run.ledger, idle):
            await trio.sleep(0.01)
