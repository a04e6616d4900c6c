"""Repositories, files, issues and pull requests, as text."""

from urllib.parse import quote

from sidecar.jsonio import Json
from sidecar.toolbox.base import ToolError
from sidecar.toolbox.tools.github.arguments import Args
from sidecar.toolbox.tools.github.client import GitHub

_FACTS = (
    "description",
    "html_url",
    "default_branch",
    "visibility",
    "language",
    "stargazers_count",
    "pushed_at",
)


def repository(github: GitHub, args: Args) -> str:
    found = github.get("")
    return "\n".join([found["full_name"], *(f"{name}: {found[name]}" for name in _FACTS if found.get(name))])


def file(github: GitHub, args: Args) -> str:
    if not args.path or ".." in args.path.split("/"):
        raise ToolError("file_read needs a `path` inside the repository")
    reference = {"ref": args.branch} if args.branch else {}
    return github.text(f"contents/{quote(args.path.strip('/'))}", accept="raw", **reference)


def issue(github: GitHub, args: Args) -> str:
    return _thread(
        github.get(f"issues/{github.number}"), [], github.every(f"issues/{github.number}/comments")
    )


def pull_request(github: GitHub, args: Args) -> str:
    number = github.number
    found = github.get(f"pulls/{number}")
    routes = (f"issues/{number}/comments", f"pulls/{number}/reviews", f"pulls/{number}/comments")
    comments = [comment for route in routes for comment in github.every(route)]
    facts = [
        f"{found['head']['label']} into {found['base']['ref']}, +{found['additions']} -{found['deletions']}"
    ]
    return _thread(found, facts, sorted(comments, key=_written_at))


def diff(github: GitHub, args: Args) -> str:
    if args.path == "all":
        return github.text(f"pulls/{github.number}", accept="diff")
    files = github.every(f"pulls/{github.number}/files")
    listing = "\n".join(f"{f['status']} {f['filename']} +{f['additions']} -{f['deletions']}" for f in files)
    if not args.path:
        return listing or "No files are changed."
    for changed in files:
        if changed["filename"] == args.path:
            return f"{args.path}\n{changed.get('patch') or '(binary, or too large for GitHub to show)'}"
    raise ToolError(f"the pull request does not change {args.path}; it changes:\n{listing}")


def _thread(opening: Json, facts: list[str], comments: list[Json]) -> str:
    state = "merged" if opening.get("merged") else opening["state"] + ", draft" * bool(opening.get("draft"))
    labels = "".join(f" [{label['name']}]" for label in opening.get("labels", ()))
    heading = f"#{opening['number']} {opening['title']} ({state}, by {_author(opening)}){labels}"
    parts = ["\n".join([heading, opening["html_url"], *facts]), opening.get("body") or "(no description)"]
    for comment in comments:
        about = filter(
            None, (_author(comment), _written_at(comment), comment.get("state"), comment.get("path"))
        )
        line = f":{comment['line']}" if comment.get("line") else ""
        parts.append(f"--- {' '.join(about)}{line}\n{comment.get('body') or ''}")
    return "\n\n".join(parts)


def _author(item: Json) -> str:
    return str((item.get("user") or {}).get("login", "ghost"))


def _written_at(comment: Json) -> str:
    return comment.get("created_at") or comment.get("submitted_at") or ""
