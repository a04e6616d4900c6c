"""`edit` gives the intended file, or changes nothing."""

import struct

from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.toolbox.base import ToolError
from sidecar.toolbox.files.text import decode
from sidecar.toolbox.hashline import patch
from sidecar.toolbox.hashline.drift import Drift
from sidecar.toolbox.hashline.tags import tag_of

LINE = st.text(st.characters(exclude_characters="\0\r\n\ufeff", exclude_categories=["Cs"]), max_size=8)
LINES = st.lists(LINE | st.sampled_from(["", "}", "+x", "CUT 1", "[a#1CD9]"]), min_size=1, max_size=3)
# What happens to each line of a file: whether it stays, and what is put after it.
FATES = st.tuples(st.sampled_from(["stay", "stay", "stay", "cut", "replace", "append"]), LINES)


def carried_out(lines, fates):
    """The patch's operations, and for each line what it should become."""
    operations, outcomes = [], []
    for number, (line, (fate, body)) in enumerate(zip(lines, fates, strict=False), 1):
        rows = "".join(f"\n+{row}" for row in body)
        written = {
            "cut": f"CUT {number}",
            "replace": f"PUT {number}:{rows}",
            "append": f"PUT >{number}:{rows}",
        }
        operations += [written[fate]] if fate in written else []
        outcomes.append({"stay": [line], "cut": [], "replace": body, "append": [line, *body]}[fate])
    return operations or ["PUT 1:\n+" + lines[0]], outcomes


def saved(lines, ending="\n", encoding="utf-8"):
    return "".join(line + ending for line in lines).encode(encoding)


@settings(max_examples=80)
@given(
    rows=st.lists(st.tuples(LINE, FATES), min_size=1, max_size=10),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    order=st.randoms(),
)
def test_operations_in_any_order_give_the_intended_file(tools, rows, ending, encoding, order):
    lines, fates = zip(*rows, strict=True)
    operations, outcomes = carried_out(lines, fates)
    order.shuffle(operations)
    result = tools.edited("a.txt", saved(lines, ending, encoding), "\n".join(operations) + "\n")
    assert result == saved([line for outcome in outcomes for line in outcome], ending, encoding)


@settings(max_examples=150)
@given(
    rows=st.lists(
        st.tuples(FATES, st.sampled_from(["stay"] * 6 + ["change", "delete", "insert"])),
        min_size=1,
        max_size=8,
    )
)
def test_under_concurrent_changes_both_survive_or_nothing_is_written(tools, rows):
    lines = [f"line {number}" for number in range(len(rows))]
    fates, theirs = zip(*rows, strict=True)
    if all(fate == "stay" for fate, _ in fates):
        fates = [("cut", []), *fates[1:]]
    path = tools.file("a.txt", saved(lines))
    header = tools.header("a.txt")
    operations, outcomes = carried_out(lines, fates)

    def with_theirs(parts):
        for line, part, change in zip(lines, parts, theirs, strict=True):
            inserted = [f"before {line}", *part]
            yield from {"stay": part, "change": [f"changed {line}"], "delete": [], "insert": inserted}[change]

    live = saved(with_theirs([line] for line in lines))
    path.write_bytes(live)
    output = tools.attempt("edit", input="\n".join([header, *operations, ""]))
    clashes = any(f != "stay" and t in ("change", "delete") for (f, _), t in zip(fates, theirs, strict=True))
    assert output.is_error == clashes
    assert path.read_bytes() == (live if clashes else saved(with_theirs(outcomes)))


@settings(max_examples=1500)
@given(old=st.lists(st.integers(0, 4), min_size=1, max_size=10), data=st.data())
def test_among_equal_lines_none_is_mistaken_for_another(old, data):
    """Somebody inserts a run of lines, which may be copies, or deletes one."""
    at = data.draw(st.integers(0, len(old)))
    run = data.draw(st.lists(st.integers(0, 6), max_size=4))
    gone = 0 if run else data.draw(st.integers(0, len(old) - at))
    drift = Drift(old, old[:at] + run + old[at + gone :])
    for position in range(len(old)):
        truth = position if position < at else None if position < at + gone else position + len(run) - gone
        found = drift.follow(range(position, position + 1))
        assert found is None or found.start == truth


@given(st.lists(st.sampled_from([b"a", b" ", b"\r", b"\n", b"\r\n", b"\xe9", b"\xef\xbb\xbf", "é".encode()])))
def test_any_text_goes_back_to_its_bytes(pieces):
    data = b"".join(pieces)
    assert decode(data, "a").encode() == data


@given(st.lists(LINE | st.sampled_from(["x" * 40, "é" * 33])))
def test_the_quick_tag_is_the_plain_one(lines):
    state = 0x811C9DC5
    for (unit,) in struct.iter_unpack("<H", saved([line.rstrip(" \t") for line in lines], "\n", "utf-16-le")):
        state = (state ^ unit) * 0x01000193 % 2**32
    assert tag_of(decode(saved(lines), "a")) == f"{state >> 16 ^ state & 0xFFFF:04X}"


WORDS = [
    "[a#1CD9]\n",
    "PUT ",
    "CUT ",
    "MV ",
    "REM",
    "<",
    ">",
    "$",
    "*",
    ".=",
    ":",
    " @r",
    "+",
    "\n",
    "1",
    "0",
    '"',
]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(WORDS), max_size=12))
def test_any_patch_is_parsed_or_refused_with_a_message(words):
    try:
        assert patch.parse("[a#1CD9]\n" + "".join(words))
    except ToolError as error:
        assert str(error)
