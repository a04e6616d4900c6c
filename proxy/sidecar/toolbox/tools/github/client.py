"""Running `gh` and `git`."""

import re
from typing import Any
from urllib.parse import urlencode

from sidecar import jsonio
from sidecar.toolbox import programs
from sidecar.toolbox.base import ToolError
from sidecar.toolbox.tools.github.arguments import Args
from sidecar.toolbox.workspace import Workspace

MAX_SECONDS = 120
PAGE = 100
MAX_PAGES = 30
_REPOSITORY = re.compile(r"(?:https://[^/]+/)?(\w[\w.-]*/(?!\.+$)[\w.-]+?)(?:\.git)?/?")
_LINK = re.compile(r"(https://[^/]+/[^/]+/[^/]+)/(?:pull|issues|actions/runs)/(\d+)\b.*")


class GitHub:
    def __init__(self, workspace: Workspace, args: Args) -> None:
        self.workspace = workspace
        given = args.run if args.op == "run_watch" else args.pr
        written = [str(item) for item in (given if isinstance(given, list) else [given] if given else [])]
        links = [link for link in map(_LINK.fullmatch, written) if link]
        self.numbers = [_number(item) for item in written]
        named = {_repository(name) for name in (args.repo, *(link[1] for link in links)) if name}
        if len(named) > 1:
            raise ToolError(f"one call is about one repository, not {' and '.join(sorted(named))}")
        self.repository = next(iter(named), None)

    @property
    def number(self) -> int:
        if len(self.numbers) != 1:
            raise ToolError("this needs `pr`: one number or URL")
        return self.numbers[0]

    def run(self, program: str, *arguments: str) -> str:
        self.workspace.check_command([program, *arguments])
        done = programs.run(self.workspace, program, arguments, seconds=MAX_SECONDS)
        if done.returncode:
            raise ToolError(done.stderr.decode(errors="replace").strip() or f"{program} failed")
        return done.stdout.decode(errors="replace")

    def text(self, route: str, *, accept: str = "json", **query: str | int) -> str:
        """A route is below the repository unless it starts with a slash. `gh` fills in the braces."""
        if not route.startswith("/"):
            route = f"repos/{self.repository or '{owner}/{repo}'}/{route}"
        address = f"{route.strip('/')}?{urlencode(query)}".removesuffix("?")
        return self.run("gh", "api", f"--header=Accept: application/vnd.github.{accept}", address)

    def get(self, route: str, **query: Any) -> Any:
        return jsonio.loads(self.text(route, **query))

    def every(self, route: str, key: str | None = None, **query: Any) -> list[Any]:
        """The items of all pages."""
        items: list[Any] = []
        for page in range(1, MAX_PAGES + 1):
            answer = self.get(route, per_page=PAGE, page=page, **query)
            items += answer[key] if key else answer
            if len(items) < page * PAGE:
                break
        return items


def _number(written: str) -> int:
    link = _LINK.fullmatch(written)
    if not link and not re.fullmatch(r"#?\d{1,18}", written):
        raise ToolError(f"{written!r} is neither a number nor a GitHub URL")
    return int(link[2] if link else written.removeprefix("#"))


def _repository(written: str) -> str:
    if not (found := _REPOSITORY.fullmatch(written)):
        raise ToolError(f"a repository is written owner/name, not {written!r}")
    return found[1]
