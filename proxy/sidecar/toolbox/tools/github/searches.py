"""GitHub's five searches."""

import datetime
import re

from sidecar.display import counted
from sidecar.jsonio import Json
from sidecar.toolbox.base import ToolError
from sidecar.toolbox.tools.github.arguments import Args
from sidecar.toolbox.tools.github.client import GitHub

_ROUTES = {"issues": "issues", "prs": "issues", "commits": "commits", "code": "code", "repos": "repositories"}
_KINDS = {"issues": "is:issue", "prs": "is:pr"}
_DAYS = {"d": 1, "w": 7, "mo": 30, "y": 365}


def search(github: GitHub, args: Args) -> str:
    kind = args.op.removeprefix("search_")
    terms = [github.workspace.redact(args.query), _KINDS.get(kind), _dates(kind, args)]
    if kind != "repos" and not re.search(r"(?<!\S)(repo|org|user|owner):", args.query):
        terms.append(f"repo:{github.repository or github.get('')['full_name']}")
    found = github.get(f"/search/{_ROUTES[kind]}", q=" ".join(filter(None, terms)), per_page=args.limit)
    rows = [f"{_title(kind, item)}\n  {item['html_url']}" for item in found["items"]]
    return "\n".join([counted(found["total_count"], "result"), *rows])


def _dates(kind: str, args: Args) -> str | None:
    if not (args.since or args.until):
        return None
    if kind == "code":
        raise ToolError("code search takes no dates")
    updated = "pushed" if kind == "repos" else "updated"
    field = "committer-date" if kind == "commits" else "created" if args.date_field == "created" else updated
    return f"{field}:{_date(args.since)}..{_date(args.until)}"


def _date(written: str) -> str:
    if ago := re.fullmatch(r"(\d{1,3})(d|w|mo|y)", written):
        return str(datetime.date.today() - datetime.timedelta(int(ago[1]) * _DAYS[ago[2]]))
    if written and not re.fullmatch(r"\d{4}-\d\d-\d\d(T[\d:+Z-]+)?", written):
        raise ToolError(f"a date is written 3d, 2w, 6mo, 1y or YYYY-MM-DD, not {written!r}")
    return written or "*"


def _title(kind: str, item: Json) -> str:
    match kind:
        case "commits":
            subject = item["commit"]["message"].partition("\n")[0]
            return f"{item['sha'][:10]} {subject}"
        case "code":
            return f"{item['repository']['full_name']}: {item['path']}"
        case "repos":
            stars = counted(item["stargazers_count"], "star")
            return f"{item['full_name']} ({stars}) {item['description'] or ''}"
    return f"#{item['number']} {item['title']} ({item['state']})"
