"""Real agents read a file of secrets, and write it out again after the sidecar has been restarted."""

import json
import re

import pytest

from sidecar.redaction import PATTERN
from support.agents import AGENTS, Agent
from support.planted import key_lines, leaks, made_up, pem
from support.programs import needs
from support.provider import read, shell, write
from support.trees import write as create

pytestmark = pytest.mark.agents

TOKEN, PASSWORD, LINES = made_up("ghp_{a36}"), made_up("p{a6}$(x)&/{a6}"), key_lines(size=121)
ENV = f"GH_TOKEN={TOKEN}\nDB_PASSWORD='{PASSWORD}'\nSIGNING=\"{pem(LINES)}\"\nDEBUG=true\n"


@pytest.mark.parametrize("name", AGENTS)
def test_a_file_of_secrets_stays_right_across_a_restart(name, workspace, provider):
    create(workspace.project, {"app.conf": ENV, ".gitignore": "copy.conf\n"})
    agent = Agent(name, workspace)
    provider.script([read(workspace.project / "app.conf")], "I have read it.")
    agent.run("Look at the settings")

    hidden = [match[0] for match in PATTERN.finditer(provider.requests[-1].results[0].text)]
    places = dict(zip([TOKEN, PASSWORD, *LINES], hidden, strict=True))
    seen = re.sub("|".join(map(re.escape, places)), lambda match: places[match[0]], ENV)
    provider.script(
        [write(workspace.project / "copy.conf", seen.replace("true", "false"))],
        [shell(f'echo "AGAIN={places[PASSWORD]}" >> copy.conf')],
        "Copied.",
    )
    agent.run("Copy them", resume=True)

    assert (
        workspace.project / "copy.conf"
    ).read_text() == f"{ENV.replace('true', 'false')}AGAIN={PASSWORD}\n"
    state = [
        path.read_bytes() for path in (workspace.home / ".local/state/sidecar").iterdir() if path.is_file()
    ]
    for data in [*state, *(request.content for request in provider.seen)]:
        assert not any(leaks(secret, data.decode(errors="replace")) for secret in places)


def filled(step, *texts):
    """The step, with the last placeholder that the model has seen for each @."""

    def make(request):
        hidden = re.findall(r"\[SECRET:[\w-]+:\w+\]", request.content.decode())[-1]
        made = step(*(text.replace("@", hidden) for text in texts))
        return made(request) if callable(made) else made

    return make


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_placeholder_in_a_document_is_never_pushed(name, workspace, provider):
    create(workspace.project, {".gitignore": ".env\n", ".env": f"GH_TOKEN={TOKEN}\n"})
    ship = "git add -A && git commit -qm docs && git push -q ../remote HEAD"
    workspace.run("git", "init", "--bare", "../remote")
    provider.script(
        [shell("cat .env")],
        [filled(write, f"{workspace.project}/SETUP.md", "Set GH_TOKEN to @\n")],
        [filled(shell, f"echo GH_TOKEN=@ > .env.example && {ship}")],
        [shell(f"git add -f .env && {ship}")],
        [write(workspace.project / "SETUP.md", "Set GH_TOKEN to <your GH_TOKEN>\n")],
        "Written.",
    )
    Agent(name, workspace).run("Document the set-up")

    told = [request.results[-1].text for request in provider.requests[2:5]]
    assert all(file in text for file, text in zip(("SETUP.md", ".env.example", "in .env"), told, strict=True))
    assert provider.requests[-1].content.count(b"stands for a real secret") == 1
    assert workspace.run("sh", "-c", ship).returncode == 0
    pushed = workspace.run("git", "-C", "../remote", "log", "-p", "--all").stdout
    assert "<your GH_TOKEN>" in pushed
    assert TOKEN not in pushed


def test_a_commit_is_judged_with_the_write_before_it_in_the_reply(workspace, provider):
    ship = shell("git add -A && git commit -qm key")
    provider.script(
        [write(workspace.project / "key.py", f'KEY = "{TOKEN}"\n'), ship],
        [write(workspace.project / ".gitignore", "key.py\n"), ship],  # it runs these side by side
        [ship],
        "Done.",
    )
    Agent("pi", workspace).run("Add the key")

    assert "a github-token in key.py" in provider.requests[1].results[-1].text
    history = workspace.run("git", "log", "-p").stdout
    assert "+key.py" in history
    assert TOKEN not in history


@pytest.mark.parametrize(
    ("style", "body"),
    [
        ("whole", 'KEY = "@"  # ours\n'),
        ("diff", '<<<<<<< SEARCH\nKEY = "@"\n=======\nKEY = "@"  # ours\n>>>>>>> REPLACE\n'),
    ],
)
def test_a_key_survives_an_edit_in_the_replys_text(style, body, workspace, provider):
    create(workspace.project, {"app.py": f'KEY = "{TOKEN}"\n'})
    provider.script(filled(str, f"app.py\n```python\n{body}```\n"))
    agent = Agent("aider", workspace)
    agent.flags += ["--edit-format", style, "--no-auto-lint", "--file", "app.py"]
    agent.run("Add a comment")

    assert (workspace.project / "app.py").read_text() == f'KEY = "{TOKEN}"  # ours\n'
    assert not any(TOKEN.encode() in request.content for request in provider.seen)


def test_names_stay_usable_and_passwords_stay_exact(workspace, provider):
    password, folder = '#Kq8"pw\\t71', workspace.project / "inventory-service"
    create(folder, {".env": "POSTGRES_PASSWORD=inventory-service\nSTORAGE_KEY=user_preferences\n"})
    create(
        folder, {"a/b/c/.env": f"DBPASS='{password}'\r\n".encode("utf-16"), "a.js": "load(user_preferences)"}
    )
    create(workspace.project, {".gitignore": ".env\nlocal.json\n"})
    provider.script(
        [shell(f"cd {folder} && pwd && grep -H user_preferences a.js")],
        [shell(f"iconv -f utf-16 {folder}/a/b/c/.env | cut -d\\' -f2")],
        [filled(write, f"{folder}/local.json", '{"password": "@"}')],
        "Done.",
    )
    Agent("omp", workspace).run("Make the local settings")

    assert f"{folder}\na.js:load(user_preferences)" in provider.requests[1].results[-1].text
    assert json.loads((folder / "local.json").read_text()) == {"password": password}
    assert not any(b"Kq8" in request.content for request in provider.seen)


@needs("htpasswd")
def test_a_local_program_gets_the_prompts_password(workspace, provider):
    password = "Kq8$pw-71xz!"
    provider.script([filled(shell, "htpasswd -bc users ada '@'")], "Added.")
    Agent("pi", workspace).run(f"Add a login for ada with the password {password} to the file users")

    assert workspace.run("htpasswd", "-vb", "users", "ada", password).returncode == 0
    assert not any(b"Kq8" in request.content for request in provider.seen)
