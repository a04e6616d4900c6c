"""How a check ended, from the exit code that the agent shows and the summary that the runner prints."""

import re
from typing import Literal

from sidecar.display import without_terminal_codes
from sidecar.features.gate.rules import output_sign

type Outcome = Literal["passed", "failed", "did not run", "unknown"]

EDGE_CHARS = 30_000  # codes and summaries are at the start or the end
_COUNTED = re.compile(
    r"\d (?:tests? )?(?:pass|fail)|Tests run: \d|\[ FAIL \d|^(?:test result: |Ran \d+ test|(?:ok  |FAIL)\t)",
    re.MULTILINE,
)
# Claude Code and Codex put the code before the output; omp, pi and Gemini CLI after it.
_CODE_BEFORE = re.compile(
    r"\A(?:Error: )?Exit code:? (-?\d{1,4})\b|^Process exited with code (-?\d{1,4})$"
    r'|<exit_code>(-?\d{1,4})<|"exit_code": ?(-?\d{1,4})',
    re.MULTILINE,
)
_CODE_AFTER = re.compile(
    r"^[\[(]?(?:Command exited with code|exit code:?) (-?\d{1,4})[\])]?\s*$", re.MULTILINE | re.IGNORECASE
)
_STILL_RUNNING = re.compile(
    r"(?:running with (?:session|cell) ID|background with ID:|[Bb]ackground(?:ed as)? job) ([\w-]+)"
)
_REFUSED = re.compile(r"not run|denied|rejected|blocked|stopped|approval|cancel+ed|abort", re.IGNORECASE)
_HEADER_CHARS = 1500
_FOOTER_CHARS = 600


def readable(output: str) -> str:
    if len(output) > 2 * EDGE_CHARS:
        output = f"{output[:EDGE_CHARS]}\n{output[-EDGE_CHARS:]}"
    if output.startswith(('{"', "[{")):  # a script that printed the shell's whole result as JSON
        output = re.sub(r'\\n|": ?"|", ?(?=")', "\n", output).replace("\\t", "\t")
    text = without_terminal_codes(output).replace("\r", "\n")
    return re.sub(r"^Output: ", "", text, flags=re.MULTILINE)


def exit_code(text: str) -> int | None:
    if after := _CODE_AFTER.findall(text[-_FOOTER_CHARS:]):
        return int(after[-1])
    before = _CODE_BEFORE.search(text[:_HEADER_CHARS])
    return int(before[before.lastindex or 0]) if before else None


def running_as(text: str) -> str | None:
    """The id by which the model will ask for the rest of the output."""
    found = _STILL_RUNNING.search(text[:_HEADER_CHARS])
    return found[1] if found else None


def has_summary(text: str) -> bool:
    """Of a test runner, and not only a word such as OK."""
    return _COUNTED.search(text) is not None and (_shows("failed", text) or _shows("passed", text))


def failure_lines(output: str) -> str:
    return "\n".join(line for line in readable(output).splitlines() if _shows("failed", line))


def outcome_of(
    text: str, code: int | None, *, is_error: bool, sets_status: bool, silent_zero: bool
) -> Outcome:
    """`silent_zero`: this agent shows every exit code but 0."""
    if code == 0 and sets_status:
        return "passed"
    is_zero = sets_status and silent_zero and code is None and not is_error
    if _shows("failed", text):
        return "passed" if is_zero and _ends_on_a_pass(text) else "failed"
    has_passes = _shows("passed", text)
    is_refused = is_error and code is None and _REFUSED.search(text[:300] + text[-100:])
    if not has_passes and (is_refused or _shows("not_run", text)):
        return "did not run"
    if sets_status and (code or is_error):
        return "failed"
    if has_passes or is_zero:
        return "passed"
    return "failed" if _shows("broken", text) else "unknown"


def _ends_on_a_pass(text: str) -> bool:
    """One command line may run the tests twice: before a fix, and after it."""
    summaries = (line for line in reversed(text.splitlines()) if has_summary(line) or _shows("failed", line))
    return not _shows("failed", next(summaries, text))


def _shows(sign: str, text: str) -> bool:
    return output_sign(sign).search(text) is not None
