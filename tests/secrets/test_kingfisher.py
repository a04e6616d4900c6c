"""Kingfisher is loaded only for a text that could match, so that test must not keep its findings from us."""

import random
import re
import string
import subprocess
import sys
from re import _parser

import pytest
from kingfisher_sdk import Rules

from sidecar import paths
from sidecar.features.secrets import Secrets, kingfisher
from sidecar.settings import Settings
from support.planted import leaks, made_up
from support.requests import make_run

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
def test_whatever_its_rules_find_is_hidden(start):
    rules, redact, chance = Rules(cache_dir=paths.state_path() / "rules"), start(), random.Random(0)
    tried, missed = 0, []
    for rule in rules.metadata():
        pattern = re.sub(r"\(\?[ism]+\)|\\z", "", rules.detail(rule["id"])["detection_regex"])
        text = example(_parser.parse(pattern.replace("(?<", "(?P<")), chance)
        for found in kingfisher.scanned(text.encode()):
            tried += 1
            if found.value.decode() in redact(text):
                missed.append((found.kind, text))
    assert tried > 300
    assert not missed, "\n".join(map(str, missed))


def test_a_request_with_a_lead_loads_it_ahead(monkeypatch):
    monkeypatch.setattr(kingfisher, "_scanner", None)
    history = b"ordinary text " * 100_000
    assert not kingfisher.must_load_for(history)
    assert kingfisher.must_load_for(history + made_up(r"first\npnu_{a36}").encode())


async def test_the_loop_never_waits_for_it(monkeypatch, home):
    monkeypatch.setattr(kingfisher, "_scanner", None)
    redact, secret = Secrets(make_run({"HOME": str(home)})).redactor(None, Settings()), made_up("bkua_{l40}")
    assert not leaks(secret, redact(f"it is {secret}"))
    assert not kingfisher.is_loaded()


def test_common_secrets_and_ordinary_text_do_not_load_it():
    text = made_up("ghp_{a36} commit {h40} toolu_{a24} DB_PASSWORD={a12} sha512-{b86}==")
    code = (
        "import sys; from sidecar.features.secrets import redactor; from sidecar.settings import Settings;"
        f"assert redactor({{'HOME': '/nonexistent'}}, None, Settings())({text!r}).count('SECRET') == 2;"
        "assert 'kingfisher_sdk' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
