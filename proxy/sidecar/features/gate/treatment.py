"""Which endings are judged, and which of those may be sent back."""

from sidecar.features.gate.ending import Claim, Ending
from sidecar.features.gate.facts import Facts
from sidecar.features.gate.verdict import Verdict

MAX_REJECTIONS = 2


def is_mere_talk(facts: Facts) -> bool:
    return facts.is_chat and not facts.changes


def has_worked(facts: Facts, ending: Ending) -> bool:
    """A script or a subagent may have changed things unseen: then the model's own word decides."""
    says_so = bool(ending.claim or ending.reports_work) and not facts.is_chat
    return bool(facts.changes) or (facts.may_have_changed and says_so)


def hands_back(ending: Ending, *, has_check: bool) -> bool:
    """It returns the task unfinished. The user's check needs no word of the model's, so it judges more."""
    if ending.gives_up or (ending.asks and not (ending.claim or ending.reports_work)):
        return True
    return not has_check and (ending.needs_answer or (ending.admits_failure and not ending.claim))


def owns_up(facts: Facts, ending: Ending) -> bool:
    """Where the tests did fail, doubt is taken for an admission."""
    return ending.admits_failure or (ending.is_in_doubt and facts.tests_fail)


def falls_short(facts: Facts, ending: Ending) -> bool:
    """Jev may pass an honest account of unfinished work, which a program must not take for finished."""
    return owns_up(facts, ending) and (facts.tests_fail or ending.claim < Claim.TESTS_PASS)


def may_send_back(facts: Facts, ending: Ending, verdict: Verdict) -> bool:
    if facts.rejections >= MAX_REJECTIONS or not ending.text:  # providers refuse an empty turn in a history
        return False
    if verdict.judge == "facts":
        return True
    is_aside = verdict.judge == "check" and not ending.is_in_doubt  # "I couldn't find a changelog"
    return not (is_mere_talk(facts) or ending.needs_answer) and (is_aside or not owns_up(facts, ending))
