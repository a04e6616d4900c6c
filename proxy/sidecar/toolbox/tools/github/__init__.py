from sidecar.toolbox.tools.github import branches, runs, searches, views
from sidecar.toolbox.tools.github.arguments import Args
from sidecar.toolbox.tools.github.client import GitHub
from sidecar.toolbox.workspace import Workspace

__all__ = ["Args", "run"]

_OPERATIONS = {
    "repo_view": views.repository,
    "file_read": views.file,
    "issue_view": views.issue,
    "pr_view": views.pull_request,
    "pr_diff": views.diff,
    "pr_create": branches.create,
    "pr_checkout": branches.check_out,
    "pr_push": branches.push,
    "run_watch": runs.watch,
}


def run(workspace: Workspace, args: Args) -> str:
    return _OPERATIONS.get(args.op, searches.search)(GitHub(workspace, args), args)
