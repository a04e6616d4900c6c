import pytest

from sidecar.conversation import Call
from sidecar.features.rewrite import MISSING, NAMESAKE, Rewrite
from sidecar.services.rtk import rtk_variables
from sidecar.services.rtk_forms import rewrite
from support.requests import make_request, make_run
from support.workspace import SCRIPTS


@pytest.mark.parametrize(
    "marked",
    [
        "@git status",
        "cd żó🙂 && @git -C 'a b' status;  pytest -qx tests/a.py::b || @git status src\n",
        '@grep -il "a && b > c" f # git status',
        "git status | sort && CI=1 @git status",
        "(cd a && @git status); @grep -rl x .",
    ],
)
def test_safe_commands_are_rewritten_in_place(marked):
    assert rewrite(marked.replace("@", "")) == marked.replace("@", "rtk ")


@pytest.mark.parametrize(
    "line",
    [
        *(
            "git status | tail",
            "git status 2>&1",
            "{ git status; } > a",
            "echo $(git status)",
            "git status &",
        ),
        *("grep -n hit f.txt | wc -l", "grep -l hit f.txt > out.txt", "ls | xargs wc -l", "git status '"),
        *(
            "git status --porcelain",
            "git log",
            "git diff",
            "git commit",
            "git commit --amend -m a",
            "ls",
            "cat a",
        ),
        *(
            "pytest",
            "cargo test",
            "ruff check",
            "git commit -m a",
            "git stash list",
            "wc -l a",
            "git status $A",
        ),
        *("rtk git status", "RTK_DISABLED=1 git status", "PATH=bin git status", "bin/git status"),
        *("exec > log; git status", "git() { echo; }; git status", "cat <<X\ngit status\nX"),
    ],
)
def test_all_else_is_left_alone(line):
    assert rewrite(line) is None


def session(workspace, settings=None, agent="pi", **registration):
    registration = {
        "checks_commands": False,
        "private_folder": str(workspace.home / "private"),
    } | registration
    run = make_run(workspace.env | {"PATH": str(workspace.bin)}, **registration)
    request = make_request(
        run,
        agent=agent,
        settings=settings,
        project=workspace.project,
        redact=lambda text: text.replace("hunter2", "[SECRET:a:b]"),
    )

    async def judged(command):
        return (await Rewrite(run).judge(request, Call("1", "bash", {"command": command}))).args["command"]

    return run, judged


async def test_rules_that_turn_up_in_the_project_stop_the_rewriting(workspace):
    workspace.add_rtk()
    _, judged = session(workspace, rule_files=("rules.yml",))
    assert await judged("git status") == "rtk git status"
    (workspace.project / "rules.yml").touch()
    assert await judged("git status") == "git status"


async def test_a_call_that_the_output_limit_cut_is_left_alone(workspace):
    workspace.add_rtk()
    run, _ = session(workspace)
    call = Call("1", "bash", {"command": "git status"}, is_cut=True)
    assert await Rewrite(run).judge(make_request(run, agent="pi"), call) == call


async def test_rtk_is_asked_who_it_is_only_once(workspace):
    workspace.add_program("rtk", f'echo "$1" >> {workspace.home}/calls; exec {SCRIPTS}/rtk "$@"')
    run, judged = session(workspace)
    assert [await judged(line) for line in ("git status", "grep -l a b")] == [
        "rtk git status",
        "rtk grep -l a b",
    ]
    assert (workspace.home / "calls").read_text() == "rewrite\n"
    assert (run.tally["rewritten"], run.hints) == (2, [])


@pytest.mark.parametrize("command", ["grep -l hunter2 a", "grep -l '[SECRET:a:b]' a"])
async def test_rtk_gets_no_secret(workspace, command):
    workspace.add_rtk()
    assert await session(workspace)[1](command) == command


@pytest.mark.parametrize(
    "how",
    [
        {"checks_commands": True},
        {"agent": "generic"},
        {"shell_wrapped": True},
        {"private_folder": None},
        {"settings": {"rtk": "off"}},
    ],
)
async def test_where_the_wire_is_left_alone(workspace, how):
    workspace.add_rtk()
    assert await session(workspace, **how)[1]("git status") == "git status"


@pytest.mark.parametrize(("program", "notice"), [(None, MISSING), ("echo rtk 0.1.0", NAMESAKE)])
async def test_one_notice_without_the_real_rtk(workspace, program, notice):
    if program:
        workspace.add_program("rtk", program)
    run, judged = session(workspace)
    assert [await judged("git status") for _ in range(2)] == ["git status"] * 2
    assert run.hints == [notice]


CONFLICT = "git checkout -b f; echo f > a; git commit -am f; git checkout main; echo m > a; git commit -am m"
ONE_TEST = "echo 'def test_a(): pass' > test_a.py; printf '[pytest]\\naddopts = -q' > pytest.ini"
HOOK = "echo 'echo 3 checks failed' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit; echo x >> a"


@pytest.mark.parametrize(
    ("set_up", "command", "facts"),
    [
        (ONE_TEST, "pytest", ["1 passed"]),
        ("echo 'import os' > x.py; echo 'fix = true' > ruff.toml", "ruff check", ["1 fixed"]),
        (HOOK, "git commit -am hi", ["3 checks failed"]),
        ("touch 'two words'", "wc -l a 'two words'", ["two words"]),
        ("git config color.ui always; git config status.short true; touch new", "git status", ["new"]),
        ("git config column.ui always; touch $(seq -f 'f%g.txt' 200)", "git status", ["f1.txt", "f200.txt"]),
        (f"{CONFLICT}; git merge f", "git status", ["merge", "conflicts"]),
        (f"{CONFLICT}; git rebase f", "git status", ["rebase in progress"]),
        ("git branch u; git branch -u u; git commit --allow-empty -m x", "git status", ["ahead"]),
        ("git config status.short x", "git status", ["status.short"]),
        ("mkdir d; echo d > .gitignore; echo a > d/ignored", "grep -rl ^a d lost", ["ignored", "lost"]),
    ],
)
def test_what_a_run_says_survives_the_real_rtk_under_a_projects_settings(workspace, set_up, command, facts):
    workspace.run("sh", "-c", f"echo a > a; git add a; git commit -m a; {set_up}")
    env = rtk_variables(workspace.env["TMPDIR"])
    env |= {"PATH": f"{SCRIPTS}:/usr/bin:/bin", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = workspace.run("sh", "-c", rewrite(command) or command, env=env)
    assert [fact for fact in facts if fact not in done.stdout + done.stderr] == []
    if rewrite(command):
        assert done.returncode == workspace.run("sh", "-c", command, env=env).returncode
        assert [file.name for file in workspace.home.rglob("*") if file.is_file()] == [".gitconfig"]
