import datetime
import re
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from sidecar.jsonio import Json
from sidecar.toolbox import web
from sidecar.toolbox.base import Arguments, ToolError
from sidecar.toolbox.files.rows import clipped
from sidecar.toolbox.workspace import Workspace

MAX_SECONDS = 60
EXCERPT_CHARS = 1_200
_DAYS = {"day": 1, "week": 7, "month": 30, "year": 365}
_FILTER = re.compile(r"(?<!\S)(-?site|after|before):(\S+)")
_Count = Annotated[int, Meta(ge=1, le=50)]


class Args(Arguments):
    """Search the web; each result is numbered and has its URL, to cite.
    The query may hold site:, -site:, after:YYYY-MM-DD and before:YYYY-MM-DD."""

    query: Annotated[str, Meta(min_length=1, max_length=2_000)]
    recency: Literal["day", "week", "month", "year"] | None = None
    limit: _Count | None = None
    num_search_results: _Count | None = None
    max_tokens: Annotated[int | None, Meta(description="unused")] = None
    temperature: Annotated[float | None, Meta(description="unused")] = None


@dataclass(frozen=True, slots=True)
class _Query:
    words: str
    count: int
    sites: list[str]
    other_than: list[str]
    after: str | None
    before: str | None


class _Result(msgspec.Struct):
    """What either provider says of a page."""

    url: str
    title: str | None = None
    summary: str | None = None
    text: str | None = None
    highlights: list[str] | None = None
    excerpts: list[str] | None = None
    publish_date: str | None = None


class _Results(msgspec.Struct):
    results: list[_Result]


def run(workspace: Workspace, args: Args) -> str:
    query, env = _query(workspace.redact(args.query), args), workspace.env
    if key := env.get("EXA_API_KEY"):
        url, body = f"{(env.get('EXA_BASE_URL') or 'https://api.exa.ai').rstrip('/')}/search", _for_exa(query)
    else:
        base = env.get("PARALLEL_BASE_URL") or "https://api.parallel.ai"
        key, url, body = env["PARALLEL_API_KEY"], f"{base.rstrip('/')}/v1/search", _for_parallel(query)
    found = web.post(
        workspace, url, _Results, seconds=MAX_SECONDS, json=body, headers={"x-api-key": key.strip()}
    )
    # Parallel has no filter for the latest date.
    results = [r for r in found.results if not query.before or (r.publish_date or "")[:10] <= query.before]
    entries = []
    for number, result in enumerate(results[: query.count], 1):
        about = result.summary or " ".join(result.highlights or result.excerpts or ()) or result.text or ""
        entries.append(
            f"[{number}] {result.title or ''}\n{result.url}\n{clipped(workspace, about, EXCERPT_CHARS)}"
        )
    return "\n\n".join(entries) or "No results."


def _query(written: str, args: Args) -> _Query:
    filters: dict[str, list[str]] = {"site": [], "-site": [], "after": [], "before": []}
    for name, value in _FILTER.findall(written):
        filters[name].append(value)
    if args.recency:
        filters["after"].append(str(datetime.date.today() - datetime.timedelta(_DAYS[args.recency])))
    words = " ".join(_FILTER.sub("", written).split())
    if not words:
        raise ToolError("the query has only filters; add words to search for")
    after = max(map(_date, filters["after"]), default=None)
    before = min(map(_date, filters["before"]), default=None)
    count = args.limit or args.num_search_results or 10
    return _Query(words, count, filters["site"], filters["-site"], after, before)


def _date(written: str) -> str:
    try:
        return datetime.date.fromisoformat(written).isoformat()
    except ValueError:
        raise ToolError(f"after: and before: take a date as YYYY-MM-DD, not {written!r}") from None


def _for_exa(query: _Query) -> Json:
    return _given(
        query=query.words,
        numResults=query.count,
        type="auto",
        contents={"summary": {"query": query.words}},
        includeDomains=query.sites,
        excludeDomains=query.other_than,
        startPublishedDate=query.after,
        endPublishedDate=query.before,
    )


def _for_parallel(query: _Query) -> Json:
    sources = _given(include_domains=query.sites, exclude_domains=query.other_than, after_date=query.after)
    settings = _given(
        source_policy=sources,
        max_results=query.count,
        excerpt_settings={"max_chars_per_result": EXCERPT_CHARS},
    )
    return _given(
        search_queries=[query.words], objective=query.words, mode="fast", advanced_settings=settings
    )


def _given(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}
