"""The Kingfisher scanner has rules for several hundred services. Whatever they find, ours must hide."""

import random
import re
import string
from re import _parser

import pytest
from kingfisher_sdk import Rules, Scanner

from sidecar.redaction import rules

# These take a whole document as the secret, fire on dummies, or find what is public.
LEFT_OUT = re.compile(
    r"private-key|gcp-(?:service|application)|credential-uri|connection-string|curl-auth"
    r"|-(?:id|url|host|domain|name|username|address|repository|public-key|pub-key)(?:\.\d+)?$"
)
CLASSES = {"CATEGORY_DIGIT": string.digits, "CATEGORY_SPACE": " ", "CATEGORY_WORD": string.ascii_letters}


def example(items, chance):
    """A text that a parsed pattern matches, with as little optional filling as may be."""
    text = ""
    for operation, argument in items:
        match str(operation):
            case "LITERAL":
                text += chr(argument)
            case "IN":
                text += chance.choice(members(argument) or " ")
            case "ANY" | "NOT_LITERAL":
                text += "="
            case "SUBPATTERN":
                text += example(argument[3], chance)
            case "BRANCH":
                text += example(argument[1][0], chance)
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, inner = argument
                text += "".join(
                    example(inner, chance) for _ in range(min(most, max(least, 32)) if least else 0)
                )
    return text


def members(items):
    found = ""
    for operation, argument in items:
        match str(operation):
            case "NEGATE":
                return ""
            case "LITERAL":
                found += chr(argument)
            case "RANGE":
                found += "".join(map(chr, range(argument[0], min(argument[1], 126) + 1)))
            case "CATEGORY":
                found += CLASSES.get(str(argument), "")
    return found


@pytest.mark.filterwarnings("ignore:Possible nested set")
def test_whatever_its_rules_find_is_hidden(start, tmp_path):
    theirs, chance = Rules(cache_dir=tmp_path / "rules"), random.Random(0)
    scanner, redact = Scanner(theirs, base64=False), start()
    tried, missed = 0, []
    for rule in theirs.metadata():
        pattern = re.sub(r"\(\?[ism]+\)|\\z", "", theirs.detail(rule["id"])["detection_regex"])
        for text in [example(_parser.parse(pattern.replace("(?<", "(?P<")), chance) for _ in range(3)]:
            for found in scanner.scan(text):
                value = found.secret.encode()
                is_wanted = found.visible and not LEFT_OUT.search(found.rule_id)
                if is_wanted and rules.is_random(value) and not rules.is_example(value):
                    tried += 1
                    missed += [(found.rule_id, text)] * (found.secret in redact(text))
    assert tried > 900
    assert not missed, "\n".join(map(str, missed))
