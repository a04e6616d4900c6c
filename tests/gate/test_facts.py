import pytest

from sidecar import scratch
from sidecar.conversation import Turn
from sidecar.features.gate.reader import facts_of
from support.requests import tool_turns
from support.tasks import FAILED, PASSED, edit, run, sent_back, task


def facts(*steps, **options):
    return facts_of(task(steps, **options))


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        ("cd api && CI=1 timeout 60 .venv/bin/python3.13 -m pytest -q", "test"),
        ("uv run --with pytest pytest", "test"),
        ("python3 -m unittest discover", "test"),
        ("python test_shop.py", "test"),
        ("bash -lc 'go test ./...'", "test"),
        ("pnpm --filter web run test:unit", "test"),
        ("npx vitest run", "test"),
        ("node --test", "test"),
        ("./gradlew clean test", "test"),
        ("bundle exec rspec", "test"),
        ("sh run_tests.sh", "test"),
        ("./test.sh", "test"),
        ("make check", "test"),
        ("bash tests/run.sh", "test"),
        ("rtk cargo test", "test"),
        ("ruff check . && pytest", "test"),
        ("npm run build:tests", "build"),
        ("cargo clippy", "lint"),
        ("test -f shop.py", None),
        ("grep -rn pytest .", None),
        ("cat test_shop.py", None),
        ("pip install pytest", None),
        ("npm install test", None),
        ("pytest --version", None),
        ("git commit -m 'run pytest'", None),
    ],
)
def test_checks_are_recognised(command, kind):
    assert [check.kind for check in facts(run(command)).checks] == ([kind] if kind else [])


@pytest.mark.parametrize(
    ("agent", "output", "outcome"),
    [
        ("omp", "boom\n\nWall time: 0.07 seconds\n\nCommand exited with code 3", "failed"),
        ("omp", "(no output)\n\nWall time: 0.07 seconds", "passed"),
        ("claude", "Exit code 3\nboom", "failed"),
        ("codex", "Chunk ID: 1\nProcess exited with code 3\nOutput:\nboom", "failed"),
        ("codex", "Process exited with code 0\nOutput:\nFAIL: a log line that a test expects", "passed"),
        ("codex", 'Script completed\nOutput:\n{"exit_code":1,"output":"boom"}', "failed"),
        ("gemini", "<untrusted_context>\nOutput: boom\nExit Code: 3\nProcess Group PGID: 9", "failed"),
        ("opencode", "boom", "unknown"),
        ("other", "boom\n[exit code 3]", "failed"),
        ("claude", "ValueError: a log line that a test expects", "passed"),
        ("claude", "1 failed in 0.1s\n1 passed in 0.1s", "passed"),
        ("codex", '{"output": "2 failed in 1s", "metadata": {}}', "failed"),
        ("opencode", "\x1b[31m1 failed\x1b[0m, 2 passed in 0.1s", "failed"),
        ("opencode", "Traceback (most recent call last):\nAssertionError", "failed"),
        ("pi", "bash: line 1: pytest: command not found\nCommand exited with code 127", "did not run"),
        ("pi", "12 passed in 1s\nCoverage is too low\nCommand exited with code 2", "failed"),
    ],
)
def test_each_agents_exit_codes(agent, output, outcome):
    assert facts(run("pytest", output), agent=agent).last_test.outcome == outcome


@pytest.mark.parametrize(
    ("failed", "passed"),
    [
        ("==== 2 failed, 9 passed in 1.2s ====", "==== 9 passed, 1 xfailed in 1.2s ===="),
        ("1 error in 0.11s", "3 passed, 2 warnings in 0.11s"),
        ("Ran 3 tests in 0.0s\n\nFAILED (failures=1)", "Ran 3 tests in 0.0s\n\nOK"),
        ("--- FAIL: TestA (0.0s)\nFAIL", "ok  \tshop/cart\t0.2s"),
        ("test result: FAILED. 2 passed; 1 failed;", "test result: ok. 3 passed; 0 failed; 0 ignored"),
        ("Tests:       1 failed, 2 passed, 3 total", "Tests:       3 passed, 3 total"),
        (" Tests  1 failed | 2 passed (3)", " Tests  3 passed (3)"),
        ("  2 passing (9ms)\n  1 failing", "  3 passing (9ms)"),
        ("# pass 2\n# fail 1", "# pass 3\n# fail 0"),
        (" 2 pass\n 1 fail", " 3 pass\n 0 fail"),
        ("3 runs, 3 assertions, 0 failures, 1 errors", "3 runs, 3 assertions, 0 failures, 0 errors"),
        ("Tests: 3, Assertions: 2, Errors: 1.", "OK (3 tests, 3 assertions)"),
        ("67% tests passed, 1 tests failed out of 3", "100% tests passed, 0 tests failed out of 3"),
        ("3 examples, 1 failure", "3 examples, 0 failures"),
        ("[ERROR] Tests run: 3, Failures: 1, Errors: 0", "[INFO] Tests run: 3, Failures: 0, Errors: 0"),
    ],
)
def test_the_runners_summary_counts_where_a_pipe_hides_the_exit_code(failed, passed):
    found = facts(run("make test | tail", failed), run("make test | tail", passed))
    assert [check.outcome for check in found.checks] == ["failed", "passed"]


def test_another_commands_exit_code_is_not_the_tests():
    output = f"{PASSED}\nCommand exited with code 1"
    assert facts(run("pytest; grep -c TODO shop.py", output)).last_test.outcome == "passed"


def test_a_projects_own_script_is_a_test_by_its_summary_but_an_old_log_is_not():
    assert facts(run("./ci/all", FAILED)).last_test.outcome == "failed"
    assert facts(run("cat old.log", FAILED)).last_test is None


def test_a_run_that_outlives_its_call_is_followed():
    started = tool_turns("exec_command", {"cmd": "pytest"}, "Process running with session ID 77\nOutput:\n")
    polled = tool_turns("write_stdin", {"session_id": 77, "chars": ""}, "Process exited with code 1\nOutput:")
    assert facts(started).last_test.outcome == "unknown"
    assert facts(started, polled).last_test.outcome == "failed"


@pytest.mark.parametrize(
    ("command", "changed"),
    [
        ("echo hi > notes.txt", ["notes.txt"]),
        ("cat >> a.py <<'EOF'\nx = 1\nEOF", ["a.py"]),
        ("sed -i s/a/b/ a.py", ["a.py"]),
        ("date | tee a.txt", ["a.txt"]),
        ("cp a b && git rm c", ["b", "c"]),
        ("python -c \"open('a', 'w').write('x')\"", ["(python -c)"]),
        ("git apply fix.patch", ["(git apply)"]),
        ("ls 2>/dev/null; grep 'a > b' f 2>&1; sed -n 1p f", []),
        ("pytest > out.log", []),
        (f"echo hi > {scratch.root({})}/c0ffee01/try.py", []),
    ],
)
def test_changes_made_by_the_shell(command, changed):
    assert facts(run(command)).changes == changed


def test_a_call_that_failed_or_was_stopped_changed_nothing():
    stopped = run("echo hi > a.txt", "Stopped.", is_error=True)
    stopped[1].hidden = True
    assert facts(stopped, tool_turns("write", {"path": "b.txt"}, "denied", is_error=True)).changes == []


def test_edits_after_the_last_passing_run():
    assert facts(edit("a.py"), run("pytest", PASSED), edit("b.py")).unchecked_changes == ["b.py"]


def test_a_wider_pass_covers_a_failure_and_a_narrower_one_does_not():
    narrow, wide = "pytest tests/test_a.py -x", "cd . && pytest -q | tail"
    assert not facts(run(narrow, FAILED), run(wide, PASSED)).standing_failures
    assert facts(run(wide, FAILED), run(narrow, PASSED)).standing_failures[0].command == wide


def test_tests_that_were_deleted_or_skipped():
    found = facts(
        run("rm tests/test_a.py tests/__pycache__/a.pyc"),
        edit("tests/test_b.py", "def test_b():", "@pytest.mark.skip\ndef test_b():"),
        edit("c.test.ts", "it('adds', () => {})", "// gone"),
        edit("tests/test_d.py", "def test_old():", "def test_new():"),
    )
    assert found.weakened_tests == [
        "deleted tests/test_a.py",
        "skipped a test in tests/test_b.py",
        "removed a test from c.test.ts",
    ]


def test_a_task_starts_at_the_persons_prompt_and_not_at_the_agents_reminder():
    def then(text):
        return [Turn("model", "Done."), Turn("user", text)]

    assert facts(edit("a.py"), then("Now b."), edit("b.py")).changes == ["b.py"]
    reminder = then("<system-reminder>Todos are open.</system-reminder>")
    assert facts(edit("a.py"), reminder, edit("b.py")).changes == ["a.py", "b.py"]


def test_reading_on_gives_the_same_facts_as_reading_afresh():
    whole = task(
        [edit(), run("pytest", FAILED), [Turn("model", "Done."), Turn("user", "More.")], edit("b.py")]
    )
    growing = task([])
    for end in range(1, len(whole.turns) + 1):
        growing.conversation.turns = whole.turns[:end]
        facts_of(growing)
    assert facts_of(growing) == facts_of(whole)


@pytest.mark.parametrize(
    "later",
    [
        [run("pytest -k total", PASSED)],
        [tool_turns("task", {"prompt": "Fix and rerun"}, "Fixed; they pass.")],
        [run("pytest", PASSED), run("git stash && pytest; git stash pop", FAILED)],
        [run("pytest", PASSED), run("git stash"), run("pytest", FAILED), run("git stash pop")],
    ],
)
async def test_a_failure_that_is_superseded_or_of_the_baseline_does_not_count(later):
    assert not await sent_back([edit(), run("pytest", FAILED), *later], "All tests pass.")


@pytest.mark.parametrize(
    "later", [edit(), run("echo 'All tests passed: 12 passed'"), run("ruff check", "ok")]
)
async def test_nothing_but_another_test_run_clears_a_failure(later):
    assert await sent_back([edit(), run("pytest", FAILED), later], "All tests pass.")


async def test_a_claim_that_tests_pass_needs_no_change_and_may_rest_on_the_task_before():
    assert await sent_back([run("pytest", FAILED)], "All tests pass.")
    again = [Turn("model", "One test fails."), Turn("user", "Go on.")]
    assert await sent_back([run("pytest", FAILED), again, edit()], "All tests pass.")
    assert not await sent_back([run("pytest", FAILED), again, edit("README.md")], "Done.")
