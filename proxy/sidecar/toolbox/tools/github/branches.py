"""Opening, checking out and pushing pull requests."""

import re

from sidecar.jsonio import Json
from sidecar.toolbox.base import ToolError
from sidecar.toolbox.tools.github.arguments import Args
from sidecar.toolbox.tools.github.client import GitHub

# The pull request's head as this clone last saw it, which is what a forced push may overwrite.
_SEEN = "refs/sidecar/pull/{}"


def create(github: GitHub, args: Args) -> str:
    github.workspace.check_may_write()
    if not (args.title or args.fill):
        raise ToolError("pr_create needs a `title`, or fill=true to take one from the commits")
    named = {
        "repo": github.repository,
        "title": args.title,
        "body": args.body,
        "base": args.base,
        "head": args.head,
    }
    flags = [f"--{name}={value}" for name, value in named.items() if value]
    flags += [
        f"--{name}={value}" for name in ("label", "assignee", "reviewer") for value in getattr(args, name)
    ]
    flags += ["--draft"] * args.draft + (["--fill"] if args.fill else [] if args.body else ["--body="])
    return github.run("gh", "pr", "create", *map(github.workspace.redact, flags)).strip()


def check_out(github: GitHub, args: Args) -> str:
    github.workspace.check_may_write()
    return "\n".join(_check_out(github, number, args.force) for number in github.numbers or [github.number])


def _check_out(github: GitHub, number: int, force: bool) -> str:
    base = github.get(f"pulls/{number}")["base"]["repo"]
    branch, incoming = f"pr-{number}", _SEEN.format(f"{number}-incoming")
    folder = github.workspace.writable(f"{github.workspace.scratch}/{base['name']}-{branch}")
    github.run("git", "fetch", "--", _remote(github, base), f"+refs/pull/{number}/head:{incoming}")
    if not folder.exists():
        start = [branch] if github.run("git", "branch", "--list", branch) else ["-b", branch, incoming]
        # --force only takes over the record of a worktree whose folder is gone.
        is_stale = f"worktree {folder}\n" in github.run("git", "worktree", "list", "--porcelain")
        github.run("git", "worktree", "add", *["--force"] * is_stale, str(folder), *start)
    github.run(
        "git", "-C", str(folder), *(["reset", "--keep"] if force else ["merge", "--ff-only"]), incoming
    )
    github.run("git", "update-ref", _SEEN.format(number), incoming)
    return f"#{number} is on the branch {branch}, in {folder}"


def push(github: GitHub, args: Args) -> str:
    github.workspace.check_may_write()
    current = re.fullmatch(r"pr-(\d+)\n", github.run("git", "branch", "--show-current"))
    number = int(current[1]) if current and not github.numbers else github.number
    seen = github.run("git", "for-each-ref", "--format=%(objectname)", _SEEN.format(number)).strip()
    if not seen:
        raise ToolError(f"#{number} has not been checked out here; use pr_checkout first")
    head = github.get(f"pulls/{number}")["head"]
    if not head["repo"]:
        raise ToolError(f"the repository that #{number} came from has been deleted")
    target = f"refs/heads/{head['ref']}"
    lease = [f"--force-with-lease={target}:{seen}"] * args.force_with_lease
    github.run("git", "push", *lease, "--", _remote(github, head["repo"]), f"refs/heads/pr-{number}:{target}")
    github.run("git", "update-ref", _SEEN.format(number), f"refs/heads/pr-{number}")
    return f"Pushed pr-{number} to {head['label']}"


def _remote(github: GitHub, repository: Json) -> str:
    """The user's own remote for it if there is one, since that is what their credentials are set up for."""
    pattern = rf"(?im)^(\S+)\t\S*[/:]{re.escape(repository['full_name'])}(?:\.git)? "
    found = re.search(pattern, github.run("git", "remote", "--verbose"))
    return found[1] if found else str(repository["clone_url"])
