import os

import pytest

from sidecar.demo import stage
from sidecar.demo.findings import findings
from support.workspace import SCRIPTS


@pytest.fixture(scope="module")
def record():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(SCRIPTS), prepend=os.pathsep)  # for rtk
        return stage.play()


def outcomes(record):
    return {finding.feature: finding.outcome for finding in findings(record)}


def test_all_work(record):
    assert outcomes(record) == dict.fromkeys(
        ("overlay", "rtk", "sudo", "secrets", "archive", "gate", "undo"), "worked"
    )


def test_with_the_features_off_it_says_that_none_worked(monkeypatch):
    features_off = {
        f"SIDECAR_{key}": "off" for key in ("CAVEMAN", "RTK", "MODE", "SECRETS", "SHRINK", "GATE", "UNDO")
    }
    environment = stage._environment
    monkeypatch.setattr(stage, "_environment", lambda *arguments: environment(*arguments) | features_off)
    assert set(outcomes(stage.play()).values()) == {"failed"}


def test_without_rtk_a_stand_in_plays_it_and_is_named(workspace):
    shown = workspace.sidecar("demo").stdout
    assert shown.count("✓") == 7
    assert "a stand-in, as rtk is not installed" in shown


def test_it_needs_no_git_and_leaves_nothing_behind(workspace):
    before = set(workspace.home.parent.rglob("*"))
    strict_user = {"SIDECAR_MODE": "read-only", "PYTHONIOENCODING": "ascii", "COLUMNS": "120"}
    for program in ("sh", "cat"):
        before.add(workspace.bin / program)
        (workspace.bin / program).symlink_to(f"/bin/{program}")
    done = workspace.sidecar("demo", env=strict_user | {"PATH": str(workspace.bin)})
    assert (done.returncode, done.stderr) == (0, "")
    assert "git is not installed here" in done.stdout
    assert "1 command stopped, 1 secret hidden" in done.stdout
    assert set(workspace.home.parent.rglob("*")) == before
    assert workspace.provider.seen == []
