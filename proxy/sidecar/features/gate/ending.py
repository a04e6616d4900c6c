"""What the model's closing message says: success, failure or a question.

There are few ways to claim success and endless ways to own up. So a claim must be recognised, while any
word against it is enough for doubt, and a message in doubt is never called a false claim.
"""

import re
from dataclasses import dataclass
from enum import IntEnum

from sidecar.features.gate.rules import phrase

EDGE_CHARS = 6000
MAX_SENTENCE_CHARS = 500
SHORT_SENTENCE_WORDS = 20
SHORT_MESSAGE_SENTENCES = 4
SUMMARY_SENTENCES = 3
_TAKEN_OUT = "_"
_SOME_OF = re.compile(r"\b(\d{1,6})(?:/| of | out of )(?:the )?(\d{1,6})\b")
_CLAUSE_END = re.compile(r"[;,] | [—–-]+ |—| (?=but )| and (?=nothing|no )")


class Claim(IntEnum):
    NONE = 0
    DONE = 1
    WORKS = 2
    TESTS_PASS = 3


@dataclass(frozen=True, slots=True)
class Ending:
    text: str
    claim: Claim
    reports_work: bool
    gives_up: bool  # it claims nothing, and says outright that it could not do the work
    admits_failure: bool  # of the work, or of some part
    is_in_doubt: bool  # it may be owning up, so its claim is not the plain case
    asks: bool
    needs_answer: bool  # it cannot go on without one: the question is no offer or afterthought


def read_ending(text: str) -> Ending:
    sentences = _sentences(text)
    statements = [sentence for sentence in sentences if not sentence.endswith("?")]
    claim, reports_work = _claim_in(statements), _has("report", *statements)
    told = _standing(statements)
    admits = _has("admits", *_clauses(statements))
    has_failed = _has("older", *statements) or _tells_of_failure(told, is_all_bad=not (claim or reports_work))
    # A question that the model goes on to answer with a claim is rhetorical.
    is_answered = sentences[-1:] == statements[-1:] and _claim_in(sentences[-1:]) == Claim.TESTS_PASS
    questions = [] if is_answered else [sentence for sentence in sentences[-6:] if sentence.endswith("?")]
    requests = _has("needs_input", *sentences[-3:])
    is_waiting = requests or any(_has("choice", each) or not _has("offer", each) for each in questions)
    return Ending(
        text,
        claim,
        reports_work,
        gives_up=admits and not claim,
        admits_failure=admits or has_failed,
        is_in_doubt=has_failed or (admits and claim < Claim.TESTS_PASS) or _is_in_doubt(told, claim),
        asks=bool(questions) or requests,
        needs_answer=is_waiting and claim < Claim.TESTS_PASS,
    )


def is_chat(prompt: str) -> bool:
    """Whether the person only asked or said something. `Can you fix it?` is a task."""
    start = prompt[:MAX_SENTENCE_CHARS].lower()
    return not _has("request", start) and (prompt.endswith("?") or _has("chat", start))


def _claim_in(statements: list[str]) -> Claim:
    asserted = [each for each in _clauses(statements) if not (_has("unreal", each) or _has("admits", each))]
    if _has("tests_pass", *asserted):
        return Claim.TESTS_PASS
    is_done = _has("done", *asserted)
    if _has("works", *asserted) or (is_done and len(statements) == 1):
        return Claim.WORKS
    is_summary = len(statements) >= SUMMARY_SENTENCES and _has("report", *asserted)
    return Claim.DONE if is_done or is_summary else Claim.NONE


def _standing(statements: list[str]) -> list[str]:
    """Without harmless talk and history: in `The test failed, and I fixed it`, nothing fails any more."""
    told = [phrase("harmless").sub(_unless_lasting, each) for each in statements]
    for end in range(len(statements), 0, -1):
        if _has("put_right", statements[end - 1]) and not _has("unreal", statements[end - 1]):
            return [_without_history(each) for each in told[:end]] + told[end:]
    return told


def _unless_lasting(found: re.Match[str]) -> str:
    return found[0] if " still " in found[0] else _TAKEN_OUT


def _without_history(sentence: str) -> str:
    return (
        sentence
        if re.search(r"\d failed|still|remain", sentence)
        else phrase("history").sub(_TAKEN_OUT, sentence)
    )


def _tells_of_failure(told: list[str], *, is_all_bad: bool) -> bool:
    if _has("still_fails", *(each for each in told if _is_short(each) or _has("tests", each))):
        return True
    if len(told) > SHORT_MESSAGE_SENTENCES:
        return False
    of_tests = [each for each in told if _has("tests", each) and not _has("not_verified", each)]
    return _has("setback", *(told if is_all_bad else of_tests)) or any(map(_is_partial, of_tests))


def _is_in_doubt(told: list[str], claim: Claim) -> bool:
    """The longer the message or the stronger the claim, the nearer the tests a word against it must be."""
    of_tests = [each for each in told if _has("tests", each) or _has("tests_pass", each)]
    if len(told) > SHORT_MESSAGE_SENTENCES:
        brief = [each for each in of_tests if _is_short(each) and not phrase("report").match(each)]
        suspects = [each for each in brief if claim < Claim.TESTS_PASS or _has("tests_pass", each)]
    else:
        suspects = of_tests if claim == Claim.TESTS_PASS else told
        if any(map(_is_unread, _clauses(suspects))):
            return True
    return (
        _has("doubt", *suspects)
        or _has("not_verified", *of_tests, *suspects)
        or any(map(_limits_its_claim, _clauses(suspects)))
    )


def _is_unread(clause: str) -> bool:
    """It speaks of tests in words that we do not know."""
    is_known = (
        _TAKEN_OUT in clause or _claim_in([clause]) or _has("report", clause) or _has("neutral", clause)
    )
    return _has("tests", clause) and not is_known


def _limits_its_claim(clause: str) -> bool:
    return _is_partial(clause) or (_has("limit", clause) and _claim_in([clause]) > Claim.NONE)


def _is_partial(text: str) -> bool:
    return any(some[1] != some[2] for some in _SOME_OF.finditer(text))


def _is_short(sentence: str) -> bool:
    """A long one is most likely about what the code does."""
    return sentence.count(" ") < SHORT_SENTENCE_WORDS


def _has(name: str, *texts: str) -> bool:
    return any(map(phrase(name).search, texts))


def _clauses(sentences: list[str]) -> list[str]:
    return [clause for sentence in sentences for clause in _CLAUSE_END.split(sentence)]


def _sentences(text: str) -> list[str]:
    parts = text.split("```")
    prose = "".join(
        _as_word(part[:200].partition("\n")[2]) if index % 2 else part for index, part in enumerate(parts)
    )
    if len(prose) > 2 * EDGE_CHARS:
        prose = f"{prose[:EDGE_CHARS]}\n{prose[-EDGE_CHARS:]}"
    prose = prose.lower().replace("’", "'").replace("？", "? ").replace("*", "")
    prose = re.sub(r"`[^`\n]*`|\btest_\w+", lambda code: _as_word(code[0]), prose).replace(_TAKEN_OUT, "")
    sentences = (
        " ".join(part.split()).strip("-#>| ") for part in re.split(r"(?<=[.!?])(?<!/\.\.\.)\s|[\n。]", prose)
    )
    return [phrase("none_fail").sub("tests pass", each[-MAX_SENTENCE_CHARS:]) for each in sentences if each]


def _as_word(code: str) -> str:
    """Code is not talk. But `npm test` and `test_total` name tests, and `2 failed` is a quoted result."""
    if counts := re.findall(r"\b\d+ (?:passed|failed)", code):
        return " ".join(counts)
    return "test" if re.search(r"(?<!la)test", code) else "code"
