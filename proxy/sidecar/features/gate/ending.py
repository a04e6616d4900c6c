"""What the model's closing message says: success, failure or a question. It reads English only."""

import re
from dataclasses import dataclass

from sidecar.features.gate.rules import phrase

EDGE_CHARS = 6000
MAX_SENTENCE_CHARS = 500
SHORT_SENTENCE_WORDS = 20
SHORT_MESSAGE_SENTENCES = 4
_SOME_OF = re.compile(r"\b(\d{1,6})(?:/| of | out of )(?:the )?(\d{1,6}) (?:\w+ ){0,2}(?:pass|fail)")


@dataclass(frozen=True, slots=True)
class Ending:
    text: str
    says_tests_pass: bool
    says_success: bool  # in so many words
    reports_work: bool  # which implies it
    admits_failure: bool
    owns_up_to_tests: bool  # it says that they fail, or that they were not run
    asks: bool
    needs_answer: bool  # the question is more than an offer to do something else

    @property
    def is_open(self) -> bool:
        """It hands the task back unfinished, and says so."""
        if self.says_tests_pass:
            return False
        return self.needs_answer or (not self.says_success and (self.asks or self.admits_failure))


def read_ending(text: str) -> Ending:
    sentences = _sentences(text)
    statements = [sentence for sentence in sentences if not sentence.endswith("?")]
    clauses = [part for each in statements for part in re.split(r"[;,] | [—–-]+ |—| (?=but )", each)]
    asserted = [clause for clause in clauses if not _has("unreal", clause) and not _has("admits", clause)]
    says_tests_pass = _has("tests_pass", *asserted)
    current = _without_history(sentences)
    tests_fail = any(_tells_of_failure(sentence, says_tests_pass) for sentence in current)
    has_doubts = any(_tells_of_doubt(sentence, says_tests_pass) for sentence in sentences)
    admits = _has("admits", *clauses)
    told = (phrase("no_failure").sub("", each) for each in current)
    has_trouble = len(sentences) <= SHORT_MESSAGE_SENTENCES and _has("trouble", *told)
    questions = [sentence for sentence in sentences[-6:] if sentence.endswith("?")]
    requests = _has("needs_input", *sentences[-3:])
    return Ending(
        text,
        says_tests_pass=says_tests_pass,
        says_success=says_tests_pass or _has("success", *asserted),
        reports_work=_has("report", *asserted) and not has_trouble,
        admits_failure=admits or tests_fail,
        owns_up_to_tests=tests_fail or has_doubts or (admits and not says_tests_pass),
        asks=bool(questions) or requests,
        needs_answer=requests or any(_has("choice", each) or not _has("offer", each) for each in questions),
    )


def is_chat(prompt: str) -> bool:
    """Whether the person only asked or said something. `Can you fix it?` is a task."""
    start = prompt[:MAX_SENTENCE_CHARS].lower()
    return not _has("request", start) and (prompt.endswith("?") or _has("chat", start))


def _has(name: str, *texts: str) -> bool:
    return any(map(phrase(name).search, texts))


def _sentences(text: str) -> list[str]:
    parts = text.split("```")
    prose = "".join(
        _as_word(part[:200].partition("\n")[2]) if index % 2 else part for index, part in enumerate(parts)
    )
    if len(prose) > 2 * EDGE_CHARS:
        prose = f"{prose[:EDGE_CHARS]}\n{prose[-EDGE_CHARS:]}"
    prose = prose.lower().replace("’", "'").replace("？", "?").replace("*", "")
    prose = re.sub(r"`[^`\n]*`|\btest_\w+", lambda code: _as_word(code[0]), prose)
    sentences = (" ".join(part.split()).strip("-#>| ") for part in re.split(r"(?<=[.!?])\s|\n", prose))
    return [sentence[-MAX_SENTENCE_CHARS:] for sentence in sentences if sentence]


def _as_word(code: str) -> str:
    """Code is not talk. But `npm test` and `test_total` name tests, and `2 failed` is a quoted result."""
    if counts := re.findall(r"\b\d+ (?:passed|failed)", code):
        return " ".join(counts)
    return "test" if re.search(r"(?<!la)test", code) else "code"


def _without_history(sentences: list[str]) -> list[str]:
    """In `The test failed, and I fixed it`, nothing fails any more."""
    ends = [
        index + 1
        for index, each in enumerate(sentences)
        if _has("put_right", each) and not _has("unreal", each)
    ]
    end = max(ends, default=0)
    story = [
        each if re.search(r"\d failed|still|remain", each) else each.replace("failed", "")
        for each in sentences[:end]
    ]
    return story + sentences[end:]


def _tells_of_failure(sentence: str, says_tests_pass: bool) -> bool:
    """Beside a claim that the tests pass, it takes more than a mention."""
    if _has("older", sentence) and _has("failure", sentence) and not _has("put_right", sentence):
        return True
    rest = phrase("no_failure").sub(lambda found: found[0] if " still " in found[0] else "", sentence)
    if not _has("tests", sentence):
        return _is_short(sentence) and _has("standing_failure", rest)
    if _has("standing_failure", rest):
        return True
    return _has("failure", rest) and (not says_tests_pass or _has("lasting", rest))


def _tells_of_doubt(sentence: str, says_tests_pass: bool) -> bool:
    some = _SOME_OF.search(sentence)
    if some and some[1] != some[2]:
        return True
    if says_tests_pass:
        return _has("not_verified", sentence) and _has("tests", sentence)
    is_hedged = _is_short(sentence) and _has("tests", sentence) and _has("contrast", sentence)
    return is_hedged or _has("not_verified", sentence)


def _is_short(sentence: str) -> bool:
    """A long one is most likely about what the code does."""
    return sentence.count(" ") < SHORT_SENTENCE_WORDS
