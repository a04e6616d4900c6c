from typing import Annotated, Literal

from msgspec import Meta

from sidecar.toolbox.base import Arguments


class Args(Arguments, rename="camel"):
    """GitHub, through `gh`. `repo` is owner/name (default: this one); `pr` a PR's or issue's number or URL.
    pr_diff lists files, or shows `path` (`all` for every file). pr_checkout makes a worktree on branch pr-N,
    which pr_push pushes. run_watch waits for `run`, or for HEAD's runs. Searches take GitHub's syntax."""

    op: Literal[
        "repo_view", "file_read", "issue_view", "pr_view", "pr_diff", "pr_create", "pr_checkout", "pr_push",
        "run_watch", "search_issues", "search_prs", "search_commits", "search_code", "search_repos",
    ]  # fmt: skip
    repo: str = ""
    path: str = ""
    branch: str = ""
    pr: int | str | list[int | str] | None = None
    title: str = ""
    body: str = ""
    base: str = ""
    head: str = ""
    draft: bool = False
    fill: bool = False
    label: tuple[str, ...] = ()
    assignee: tuple[str, ...] = ()
    reviewer: tuple[str, ...] = ()
    force: bool = False
    force_with_lease: bool = False
    run: int | str | None = None
    tail: Annotated[int, Meta(ge=1, description="log lines of a failed job, up to 200")] = 40
    query: str = ""
    limit: Annotated[int, Meta(ge=1, le=100)] = 10
    since: Annotated[str, Meta(description="3d, 2w, 6mo, 1y or YYYY-MM-DD")] = ""
    until: str = ""
    date_field: Literal["created", "updated"] = "created"
