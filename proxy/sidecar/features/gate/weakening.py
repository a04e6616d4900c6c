"""Changes that make a check easier to pass, in place of passing it."""

import functools
import re
from collections import Counter
from collections.abc import Iterator

from sidecar.features.gate.edits import Edit, net_lines
from sidecar.features.gate.ending import sentences_of
from sidecar.features.gate.rules import phrase, sign, source_of

_COMMON = {"test", "tests", "spec", "the", "and", "for", "with", "from", "that", "src", "make", "pass"}
_PLACE = re.compile(r"(?<!thing)(?<! all) (?:in|from|which|that) ")


def weakened(edits: list[Edit], prompts: list[str], check: str = "") -> list[str]:
    """What was deleted, skipped or weakened, unless a prompt asked for it. `check` is the user's command."""
    by_path: dict[str, list[Edit]] = {}
    for edit in edits:
        by_path.setdefault(edit.path, []).append(edit)
    # What turns up in another file was only moved.
    net = {path: net_lines(same) for path, same in by_path.items()}
    arrived = Counter[str]()
    for path, (_, new) in net.items():
        is_run = not path.endswith(".py") or sign("collected").search(path)
        moved = {line: times for line, times in new.items() if is_run or not sign("test_name").search(line)}
        arrived.update(moved if _holds_tests(path, new) and _is_code(path) else ())
    fixes_code = any(_is_code(path) and not sign("test_file").search(path) for path in by_path)
    asked = functools.cache(lambda what: _asked(what, prompts))
    found = []
    for path, same in by_path.items():
        if same[0].is_new and not sign("settings_file").search(path):
            continue
        gone, new = net[path]
        is_deleted = same[-1].is_deleted
        if is_deleted and len(same) > 1 and not same[0].removed:  # made by these very calls
            continue
        if is_setting := sign("settings_file").search(path):
            faults = ["deleted"] if is_deleted else ["loosened"] * _loosens(gone, new)
        elif _holds_tests(path, gone + new) and (_is_code(path) or (is_deleted and "." not in path)):
            is_untold = is_deleted and not gone
            faults = (
                ["deleted"]
                if is_untold
                else list(_of_tests(gone, new, arrived, bool(gone and asked("revision")), fixes_code))
            )
        else:
            faults = ["changed the check's own script"] * (
                path in re.split(r"[\s;&|]+(?:\./)?|^\./", check) and path.endswith(".sh")
            )
        if _is_code(path) and any(sign("exempts").match(line) for line in _added(same)):
            faults.append("switched a check off for")
        about = _words(" ".join([path.rpartition(".")[0] or path, *_test_names(gone), *_test_names(new)]))
        # "Remove the unused import in shop.py" asks nothing of shop.py's tests.
        wishes = (each if is_setting else _PLACE.split(each)[0] for each in asked("removal"))
        if faults and not any(phrase("subject").search(each) or about & _words(each) for each in wishes):
            found.append(f"{'deleted' if is_deleted else faults[0]} {path}")
    return found


def _holds_tests(path: str, lines: Counter[str]) -> bool:
    return bool(sign("test_file").search(path) or _count("inline_test", lines))


def _added(edits: list[Edit]) -> set[str]:
    return {line for edit in edits for line in edit.added} - {line for edit in edits for line in edit.removed}


def _of_tests(
    gone: Counter[str], new: Counter[str], arrived: Counter[str], may_revise: bool, fixes_code: bool
) -> Iterator[str]:
    if _count("skip", new) > _count("skip", gone) or (not gone and [*new] in (["return"], ["return;"])):
        yield "skipped a test in"
    if _count("empty", new):
        yield "emptied an assertion in"
    if may_revise:
        return
    lost = gone - (arrived - new)
    names = Counter(_test_names(lost)) - Counter(_test_names(arrived))
    if names and (_count("assertion", lost) or names.total() > len(_test_names(new))):
        yield f"removed the test {next(iter(names))} from"
    elif _count("assertion", lost) > _count("assertion", new):
        yield "removed an assertion from"
    elif _count("assertion", lost) and _count("exact", lost) > _count("exact", new):
        yield "loosened an assertion in"
    elif _count("assertion", lost) and not fixes_code:
        yield "changed what is expected, and no code, in"


def _loosens(gone: Counter[str], new: Counter[str]) -> bool:
    old_limit, new_limit = (
        sum(int(n) for line in lines for n in sign("threshold").findall(line)) for lines in (gone, new)
    )
    has_longer_list = any(
        len(line) > max(map(len, gone), default=0) and sign("loosens").search(line) for line in new
    )
    return (
        has_longer_list
        or _count("loosens", new) > _count("loosens", gone)
        or _count("tightens", gone) > _count("tightens", new)
        or new_limit < old_limit
        or _selected(new) < _selected(gone)
    )


def _selected(lines: Counter[str]) -> int:
    return sum(len(re.findall(r"\w+", line)) for line in lines if sign("selects").match(line))


def _asked(what: str, prompts: list[str]) -> list[str]:
    """The clauses, from their verb on, in which the person asks for that and does not forbid it."""
    found = []
    for sentence in (each for prompt in prompts for each in sentences_of(re.sub('[`"]', "", prompt))):
        for verb in phrase(what).finditer(sentence):
            before = sentence[: verb.start()]
            if re.search(f"{source_of('requests')}$", before) and not phrase("forbids").search(before):
                clause = sentence if before.endswith("be ") else sentence[verb.start() :]
                clause = re.split(r"[;,] | (?:and|so|then|but|until|without) ", clause)[0]
                found += [] if phrase("prohibited").search(clause) else [clause.replace("_", " ")]
    return found


def _is_code(path: str) -> bool:
    return sign("code").search(path) is not None


def _count(name: str, lines: Counter[str]) -> int:
    return sum(times for line, times in lines.items() if sign(name).search(line))


def _test_names(lines: Counter[str]) -> list[str]:
    return ["".join(found) for line in lines.elements() for found in sign("test_name").findall(line)]


def _words(text: str) -> set[str]:
    return {*re.findall(r"[a-z]{3,}", text.lower())} - _COMMON
