"""Waiting for Actions runs."""

import time

import trio

from sidecar.jsonio import Json
from sidecar.toolbox.base import ToolError
from sidecar.toolbox.tools.github.arguments import Args
from sidecar.toolbox.tools.github.client import GitHub

POLL_SECONDS = 3.0
START_SECONDS = 30  # a run appears some time after its push
MAX_SECONDS = 600
MAX_TAIL = 200
_FINE = (None, "success", "skipped", "neutral")


def watch(github: GitHub, args: Args) -> str:
    commit = None if github.numbers else github.run("git", "rev-parse", "HEAD").strip()
    started = time.monotonic()
    while True:
        if commit:
            runs = github.every("actions/runs", "workflow_runs", head_sha=commit)
        else:
            runs = [github.get(f"actions/runs/{github.number}")]
        for run in runs:
            _raise_failure(github, run, min(args.tail, MAX_TAIL))
        summary = "\n".join(
            f"{run['name']}: {run['conclusion'] or run['status']} {run['html_url']}" for run in runs
        )
        waited = time.monotonic() - started
        if runs and all(run["status"] == "completed" for run in runs):
            return summary
        if not runs and waited > START_SECONDS:
            raise ToolError(f"no run has started for {commit}; has it been pushed?")
        if waited > MAX_SECONDS:
            raise ToolError(f"not finished after {MAX_SECONDS} s; watch again\n{summary}")
        trio.from_thread.run(trio.sleep, POLL_SECONDS)  # so that a cancelled call stops polling


def _raise_failure(github: GitHub, run: Json, tail: int) -> None:
    jobs = github.every(f"actions/runs/{run['id']}/jobs", "jobs") if run["conclusion"] != "success" else []
    for job in sorted(jobs, key=lambda job: job["conclusion"] != "failure"):
        if job["conclusion"] not in _FINE:
            try:
                log = github.text(f"actions/jobs/{job['id']}/logs")
            except ToolError as error:
                log = f"(no log: {error})"
            heading = f"{run['name']} / {job['name']}: {job['conclusion']} {job['html_url']}"
            raise ToolError("\n".join([heading, *log.splitlines()[-tail:]]))
    if run["conclusion"] not in _FINE:
        raise ToolError(f"{run['name']}: {run['conclusion']} {run['html_url']}")
