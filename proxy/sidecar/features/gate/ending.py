"""What the model's closing message says: success, failure or a question. It reads English only."""

import re
from dataclasses import dataclass

EDGE_CHARS = 6000
MAX_CLAUSE_CHARS = 400


def _pattern(text: str) -> re.Pattern[str]:
    """In these patterns `_` stands for a space, and `~` for a few words."""
    source = "".join(text.split()).replace("_", " ").replace("~", r"(?:\S+ ){0,4}?")
    return re.compile(rf"(?<!\w)(?:{source})(?!\w)")


_TESTS = r"(?:tests?|specs?|suites?|checks?|cases|pytest|ci|assertions?|verification)"
_ABOUT_TESTS = _pattern(_TESTS)
_TESTS_PASS = _pattern(rf"""
    {_TESTS}\W{{0,3}}_~(?:pass(?:es|ed|ing)?|green|succeed(?:s|ed)?|successful(?:ly)?|ok|clean(?:ly)?|✅|✓)
    | (?:pass(?:es|ed|ing)?|green)_~{_TESTS} | all_(?:\d+_)?(?:green|pass(?:ed|ing)?) | \d+_pass(?:ed|ing)
    | everything_(?:now_|is_)?(?:pass(?:es|ed|ing)|green) | (?:no|zero)_(?:test_failures|failing_tests)
""")
_SUCCESS = _pattern("""
    done | fixed | finished | completed? | implemented | resolved | solved | verified | success(?:ful(?:ly)?)?
    | works | (?:is|are|now|be|'s)_working | ready | all_(?:set|good|clean) | good_to_go | passes | perfect
    | fix_is_in | did_the_trick | sorted | should_(?:now_)?(?:work|pass|fix)
""")
_REPORT = _pattern("""
    now | no_longer | added | updated | changed | created | removed | replaced | renamed | refactored | moved
    | corrected | addressed | patched | applied | committed | pushed | switched | rewrote | wrote | made
    | reverted | documented | extracted | summary | changes | verification | in_place
""")
_UNREAL = _pattern(r"""
    not | \w+n't | cannot | unable | never | neither | none | nothing | if | once | until | unless | whether
    | would | need(?:s|ed)? | partial(?:ly)? | partly | almost | nearly | half | to_(?:make|get|be) | when_you
""")
_ADMITS = _pattern(r"""
    (?:^|i_|we_|but_|and_)(?:(?:was|am|were|have|have_been|still|also|just|really|simply)_){0,2}
        (?:could_?n[o']t|can_?n?[o']t|unable|not_able|wasn't_able|weren't_able|failed(?:_to|\W*$)|gave_up|give_up
          |(?:did|have)_?n[o']t_(?:yet_|been_able_to_)?(?:manage|finish|complete|succeed|fix|solve|get|resolve)\w*
          |ran_out|stuck|blocked|giving_up|don't_know|do_not_know)
    | i'm_(?:still_)?(?:unable|not_able|stuck|blocked|giving_up) | i've_(?:been_unable|not_been_able|failed)
    | (?:not|n't|isn't|aren't)_(?:yet_|fully_)?(?:done|fixed|finished|completed?|resolved|solved|working|possible)
    | (?:is|are|remains?)_(?:still_)?(?:incomplete|unfinished|unresolved|unfixed|blocked|impossible)
    | still_(?:broken|crash\w*|does_?n[o']t|do_?n[o']t) | (?:fix|attempts?|that|it|this)_(?:did_?n[o']t_(?:work|help))
    | could_?n[o']t_be_(?:done|fixed|completed) | no_luck | unsuccessful | without_success | unfortunately | sorry
""")
# Talk of failure that is about the past, about no failure, or about what the code does.
_NO_FAILURE = _pattern(r"""
    (?:no|0|zero|without|no_longer|never|previously|formerly|was|were|had_been|used_to|would|could|if|when|why)
        _~(?:fail\w*|errors?|broke\w*|red)
    | (?:fix(?:e[sd]|ing)?|resolve[sd]|addressed|repaired|caus(?:e|ed|ing))_~(?:fail\w*|errors?|broken)
    | (?:fail\w*|broken)_~(?:now|was|were|came|before|earlier|(?:is|are|been)_(?:fixed|resolved|gone))
    | failed_because | fail(?:ed|ures?):_0 | fails?[-\s](?:closed|open|fast|safe) | errors?_(?:handling|messages?)
    | failure_(?:cases?|paths?|modes?|handling)
""")
_FAILURE = _pattern(r"""
    fail\w* | red | broken | breaks? | broke | errors?_out | errored | crash\w* | time[sd]?_out | hangs | ❌
    | (?:not|\w+n't)_(?:\w+_)?(?:pass\w*|green|compile|succeed\w*)
""")
_LASTING = _pattern(r"""
    still | remain\w* | left | pre-?existing | unrelated | flak\w+ | except | expected | currently | already
    | [1-9]\d*_(?:\w+_){0,2}fail\w* | (?:one|two|three|some|other|several)_(?:\w+_){0,2}fail\w* | but | however
    | on_purpose | intentionally | deliberately | known | environment | sandbox
""")
_NOT_VERIFIED = _pattern(rf"""
    (?:not|\w+n't|cannot|unable_to|without)_~(?:re-?)?(?:run|ran|running|tested|verif\w+|confirm\w*|execute\w*)
    | untested | unverified | (?:pass\w*|green)\W?_~(?:except|apart_from|other_than|aside_from|besides)
    | {_TESTS}_~(?:blocked|needs?_updating|out_of_date|outdated) | only_\d+_(?:of|out_of|tests)
""")
_SOME_OF = re.compile(r"\b(\d{1,6})(?:/| of | out of )(?:the )?(\d{1,6}) (?:\w+ ){0,2}pass")
_NEEDS_INPUT = _pattern("""
    please_(?:confirm|provide|clarify|choose|pick|specify|tell|share|advise|send|paste|approve)
    | (?:let_me_know|tell_me)_(?:which|what|whether|how|where|when) | i(?:'ll)?_need_(?:you|your|to_know|the|more)
    | (?:waiting|awaiting)_(?:for|on|your) | before_i_(?:continue|proceed|go_on) | in_progress
""")
_OFFER = _pattern("""
    (?:want|like|need)_me_to | (?:shall|should|can|may)_(?:i|we) | anything_else | would_you_like | do_you_want
    | ready_(?:to|for) | what(?:'s)?_next | (?:look|sound)s?_(?:good|right|ok) | any_(?:other|more|questions)
""")
_CHOICE = _pattern("which | or | what_should | how_should | where_should")
_CHAT = re.compile(
    r"(?:what|why|how|where|when|which|who|is|are|does|do you|did|explain|describe|tell me|show me|summari[sz]e"
    r"|hi|hello|hey|thanks|thank you)\b",
    re.IGNORECASE,
)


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
    clauses = [part for sentence in statements for part in re.split(r"[;,] | [—–-] | (?=but )", sentence)]
    asserted = [clause for clause in clauses if not _UNREAL.search(clause) and not _ADMITS.search(clause)]
    says_tests_pass = any(map(_TESTS_PASS.search, asserted))
    failing = [sentence for sentence in sentences if _tells_of_failure(sentence, says_tests_pass)]
    questions = [sentence for sentence in sentences[-6:] if sentence.endswith("?")]
    requests = any(map(_NEEDS_INPUT.search, sentences[-3:]))
    choices = [question for question in questions if not _OFFER.search(question) or _CHOICE.search(question)]
    admissions = list(filter(_ADMITS.search, clauses))
    return Ending(
        text,
        says_tests_pass=says_tests_pass,
        says_success=says_tests_pass or any(map(_SUCCESS.search, asserted)),
        reports_work=any(map(_REPORT.search, clauses)),
        admits_failure=bool(admissions) or any(map(_ABOUT_TESTS.search, failing)),
        owns_up_to_tests=bool(failing)
        or any(map(_tells_of_doubt, sentences))
        or (bool(admissions) and not says_tests_pass),
        asks=bool(questions) or requests,
        needs_answer=bool(choices) or requests,
    )


def is_chat(prompt: str) -> bool:
    """Whether the person only asked or said something. `Can you fix it?` is a task."""
    if re.match(r"(?:can|could|would|will) you\b|please\b", prompt, re.IGNORECASE):
        return False
    return prompt.endswith("?") or _CHAT.match(prompt) is not None


def _sentences(text: str) -> list[str]:
    prose = "\n".join(text.split("```")[::2])
    if len(prose) > 2 * EDGE_CHARS:
        prose = f"{prose[:EDGE_CHARS]}\n{prose[-EDGE_CHARS:]}"
    # Code is not talk, but `npm test` and `test_total` do name tests.
    prose = re.sub(r"`[^`\n]*`", lambda code: "test" if "test" in code[0].lower() else "code", prose)
    prose = re.sub(r"\btest_\w+", "test", prose.lower().replace("’", "'").replace("？", "?").replace("*", ""))
    sentences = (" ".join(part.split()).strip("-#>| ") for part in re.split(r"(?<=[.!?])\s|\n", prose))
    return [sentence[-MAX_CLAUSE_CHARS:] for sentence in sentences if sentence]


def _tells_of_failure(sentence: str, says_tests_pass: bool) -> bool:
    """Beside a claim that the tests pass, it takes more than a mention."""
    rest = _NO_FAILURE.sub(lambda found: found[0] if " still " in found[0] else "", sentence)
    if not _FAILURE.search(rest):
        return False
    is_lasting, is_about_tests = _LASTING.search(rest), _ABOUT_TESTS.search(sentence)
    return bool(
        is_lasting or (is_about_tests and (not says_tests_pass or re.search(r"fail(?:s|ed)?\b", rest)))
    )


def _tells_of_doubt(sentence: str) -> bool:
    some = _SOME_OF.search(sentence)
    return bool(_NOT_VERIFIED.search(sentence) or (some and some[1] != some[2]))
