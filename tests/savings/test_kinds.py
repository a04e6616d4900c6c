import pytest

from sidecar.conversation import Call
from sidecar.features.savings.kinds import origin_of

COMMANDS = {
    "read": [
        "cat a.py",
        "nl -ba a.py | sed -n 1,900p",
        "cd src && head -n 500 a.py",
        "bash -lc 'sed -n 1,200p a.py'",
        "sed -e 1d a.py",
        "awk 'NR > 4' a.py",
        "pytest -q; cat report.xml",
        "for f in *.py; do echo $f; cat $f; done",
        "find . -name '*.py' -exec cat {} +",
        "git ls-files | xargs cat",
        "git -C sub show HEAD~2:a.py",
        "grep -n '' a.py",
        'echo "$(cat a.py)"',
        "while read line; do echo $line; done < a.py",
        "python -c \"print(open('a.py').read())\"",
        "rtk read a.py",
        "ssh build 'cat a.py'",
        "cat 'a.py",
        "gunzip -c a.py.gz",
        "perl -ne print a.py",
        'echo "$(<a.py)"',
        "curl -s https://raw.githubusercontent.com/a/b/main/a.py",
    ],
    "passages": ["grep -n -A 80 'def parse' a.py", "rg -C15 parse", "grep -v '^#' a.conf"],
    "diff": ["git diff main", "git --no-pager show HEAD", "git log -p", "gh pr diff 4"],
    "report": ["cargo run -- --help", "gh issue view 4"],
    "search": ["rg -n foo src", "ls -la", "git grep foo | head -50", "find . -name x", "grep -A2 foo a.py"],
    "log": [
        "pytest -q 2>&1 | tail -n 400",
        "uv run pytest",
        "cd web && CI=1 npm test | grep -v skipped",
        "sed -i s/a/b/ a.py && cargo build",
        "cat > a.go <<EOF\npackage a\nEOF\ngo test ./...",
        "kill $(cat pid) > /dev/null; make",
    ],
    "output": [
        "./generate",
        "go run ./cmd/report",
        "seq 3000 | awk '{print $1}'",
        "awk 'BEGIN { for (i = 0; i < 9; i++) print i }'",
        "for n in 1 2 3; do echo $n; done",
        "curl -s localhost:3000/items | jq .",
    ],
}


@pytest.mark.parametrize(("kind", "command"), [(kind, each) for kind in COMMANDS for each in COMMANDS[kind]])
def test_shell_commands(kind, command):
    assert origin_of(Call("1", "bash", {"command": command})).kind == kind


@pytest.mark.parametrize(
    ("name", "args", "kind"),
    [
        ("_read", {"path": "a.py"}, "read"),
        ("exec", {"input": 'text((await tools.exec_command({cmd: "cat a.py"})).output)'}, "read"),
        ("exec", {"input": 'text((await tools.exec_command({cmd: "cargo test"})).output)'}, "log"),
        ("exec", {"input": "for (const cmd of plan()) text(await tools.exec_command({cmd}))"}, "read"),
        ("wait", {"cell_id": "3"}, None),
        ("write_stdin", {"session_id": 3, "chars": ""}, None),
        ("Grep", {"pattern": "parse", "-A": 40}, "passages"),
        ("Grep", {"pattern": "parse", "-A": 2}, "search"),
        ("Task", {"prompt": "Explore"}, "report"),
        ("mcp__github__get_file_contents", {"path": "a.py"}, "report"),
        ("AskUserQuestion", {}, "receipt"),
        ("mcp__tracker__list_tasks", {}, "output"),
        ("mcp__database__query", {"sql": "select 1"}, "output"),
    ],
)
def test_tools(name, args, kind):
    assert origin_of(Call("1", name, args)).kind == kind
