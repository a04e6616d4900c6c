import pytest

from sidecar.conversation import Call
from sidecar.features.rewrite import MISSING, NAMESAKE, Rewrite
from sidecar.services.rtk import rtk_variables
from sidecar.services.rtk_forms import rewrite
from support.context import make_context, make_run
from support.workspace import SCRIPTS


@pytest.mark.parametrize(
    "marked",
    [
        "@git status",
        "cd żó🙂 && @git -C 'a b' status;  @pytest -qx tests/a.py::b || @cargo test parse\n",
        '@git commit -am "a && b > c" # git status',
        "git status | sort && CI=1 @ruff check src",
        "(cd a && @cargo build); @grep -rl x .; @wc -l *.py",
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
        *("pytest -s", "pytest --collect-only", "python -m pytest", "pytest $ARGS", "cargo test -- --list"),
        *("rtk git status", "RTK_DISABLED=1 git status", "PATH=bin pytest", ".venv/bin/pytest"),
        *("exec > log; git status", "git() { echo; }; git status", "cat <<X\ngit status\nX"),
    ],
)
def test_all_else_is_left_alone(line):
    assert rewrite(line) is None


def session(workspace, settings=None, **registration):
    registration = {
        "checks_commands": False,
        "private_folder": str(workspace.home / "private"),
    } | registration
    run = make_run(workspace.env | {"PATH": str(workspace.bin)}, **registration)
    context = make_context(
        run,
        settings=settings,
        project=workspace.project,
        redact=lambda text: text.replace("hunter2", "[SECRET:a:b]"),
    )

    async def judged(command):
        return (await Rewrite(run).judge(context, Call("1", "bash", {"command": command}))).args["command"]

    return run, judged


async def test_rules_that_turn_up_in_the_project_stop_the_rewriting(workspace):
    workspace.add_rtk()
    _, judged = session(workspace, rule_files=("rules.yml",))
    assert await judged("git status") == "rtk git status"
    (workspace.project / "rules.yml").touch()
    assert await judged("git status") == "git status"


async def test_rtk_is_asked_who_it_is_only_once(workspace):
    workspace.add_program("rtk", f'echo "$1" >> {workspace.home}/calls; exec {SCRIPTS}/rtk "$@"')
    run, judged = session(workspace)
    assert [await judged(line) for line in ("git status", "pytest")] == ["rtk git status", "rtk pytest"]
    assert (workspace.home / "calls").read_text() == "rewrite\n"
    assert (run.tally["rewritten"], run.notices) == (2, [])


@pytest.mark.parametrize("command", ["git commit -m hunter2", "git commit -m '[SECRET:a:b]'"])
async def test_rtk_gets_no_secret(workspace, command):
    workspace.add_rtk()
    assert await session(workspace)[1](command) == command


@pytest.mark.parametrize(
    "how",
    [
        {"checks_commands": True},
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
    assert run.notices == [notice]


def test_real_rtk_keeps_the_exit_status_and_stores_nothing_in_home(workspace):
    (workspace.project / "test_a.py").write_text(
        "import pytest\n@pytest.mark.parametrize('n', range(30))\ndef test_a(n): assert n < 0"
    )
    private = workspace.project / "private"
    env = rtk_variables(private) | {"PATH": f"{SCRIPTS}:/usr/bin:/bin", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = workspace.run("sh", "-c", rewrite("pytest -q"), env=env)
    assert (done.returncode, "30 failed" in done.stdout) == (1, True)
    assert {"history.db", "recall.db"} <= {file.name for file in private.rglob("*")}
    assert [file.name for file in workspace.home.rglob("*") if file.is_file()] == [".gitconfig"]
