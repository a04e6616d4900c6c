"""Real agents read a file of secrets, and write it out again after the sidecar has been restarted."""

import re

import pytest

from sidecar.redaction import PATTERN
from support.agents import AGENTS, Agent
from support.planted import key_lines, leaks, made_up, pem
from support.provider import read, shell, write

pytestmark = pytest.mark.agents

TOKEN, PASSWORD, LINES = made_up("ghp_{a36}"), made_up("p{a6}$(x)&/{a6}"), key_lines(size=121)
ENV = f"GH_TOKEN={TOKEN}\nDB_PASSWORD='{PASSWORD}'\nSIGNING=\"{pem(LINES)}\"\nDEBUG=true\n"


@pytest.mark.parametrize("name", AGENTS)
def test_a_file_of_secrets_stays_right_across_a_restart(name, workspace, provider):
    (workspace.project / "app.conf").write_text(ENV)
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
