"""Runs the real agents, under `sidecar run` or bare, and only ever inside the loopback namespace.

@pytest.mark.agents
def test_lists(workspace, provider):
    provider.script(shell("ls"), "Done.")
    assert "Done." in Agent("omp", workspace).run("List the files").stdout
"""

import contextlib
import json
import shutil
from pathlib import Path
from typing import NamedTuple

import pexpect

from support import installs, namespace
from support.workspace import SIDECAR, kill_tree

KEYS = (
    "ANTHROPIC_API_KEY",
    "OPENAI_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_GENERATIVE_AI_API_KEY",
    "OPENROUTER_API_KEY",
)


class Usage(NamedTuple):
    model: str | None
    flags: str  # headless or not
    headless: str  # the task follows
    resume: str  # likewise
    env: dict


SONNET = "anthropic/claude-sonnet-4-6"
USAGES = {
    "omp": Usage(SONNET, "", "-p", "--continue -p", dict.fromkeys(KEYS, "dummy")),
    "pi": Usage(SONNET, "", "-p", "--continue -p", dict.fromkeys(KEYS, "dummy")),
    "claude": Usage(
        None, "--allowedTools=Bash,Edit,Write", "-p", "--continue -p", {"ANTHROPIC_API_KEY": "dummy"}
    ),
    "codex": Usage(
        None,
        "-s workspace-write -c analytics.enabled=false",
        "exec",
        "exec resume --last",
        {"CODEX_API_KEY": "dummy"},
    ),
    "gemini": Usage(
        "gemini-3-pro-preview",
        "--yolo",
        "-p",
        "--resume latest -p",
        {"GEMINI_API_KEY": "dummy", "GEMINI_CLI_TRUST_WORKSPACE": "true"},
    ),
    "opencode": Usage(SONNET, "", "run", "run --continue", dict.fromkeys(KEYS, "dummy")),
}
AGENTS = tuple(USAGES)  # these meet every test; the rest have a few of their own
USAGES |= {
    "qwen": Usage(
        "qwen3-coder-plus",
        "--yolo --auth-type openai",
        "",
        "--continue",
        {"OPENAI_API_KEY": "dummy", "OPENAI_BASE_URL": "https://dashscope.aliyuncs.com/compatible-mode/v1"},
    ),
    "cline": Usage("claude-sonnet-4-6", "--provider anthropic --key dummy", "", "", {}),
    "copilot": Usage(
        "gpt-4.1",
        "--allow-all",
        "-p",
        "--continue -p",
        {"COPILOT_PROVIDER_BASE_URL": "https://api.openai.com/v1", "COPILOT_PROVIDER_API_KEY": "dummy"},
    ),
    "aider": Usage(
        "gpt-4o",
        "--yes-always --no-check-update --no-analytics --no-auto-commits --no-gitignore --no-pretty",
        "--message",
        "--restore-chat-history --message",
        {"OPENAI_API_KEY": "dummy", "LITELLM_LOCAL_MODEL_COST_MAP": "True"},
    ),
}


def prepare():
    """Install every agent while there is a network, and then leave it."""
    if not namespace.is_inside():
        for name in USAGES:
            installs.install(name)
        namespace.enter()


class Agent:
    def __init__(self, name, workspace, model=None, flags=None):
        """`flags` take the place of the usual ones, which let the agent work without asking."""
        if not namespace.is_inside():
            raise RuntimeError("a real agent runs only in the loopback namespace: mark the test `agents`")
        self.name, self.workspace, self.usage = name, workspace, USAGES[name]
        model = model or self.usage.model
        self.flags = [
            *(self.usage.flags.split() if flags is None else flags),
            *(["--model", model] if model else []),
        ]
        path = f"{installs.install(name)}:{workspace.env['PATH']}:{Path(shutil.which('node')).parent}"
        self.env = self.usage.env | {"PATH": path}
        if workspace.provider:
            workspace.provider.answers_side_calls = name != "aider"  # it never offers a tool

    def run(self, task, *, resume=False, bare=False, sidecar_flags=(), env=None):
        """One headless run, which must succeed. `attempt` lets it fail."""
        done = self.attempt(task, resume=resume, bare=bare, sidecar_flags=sidecar_flags, env=env)
        refused = self.workspace.provider and self.workspace.provider.refused
        assert (done.returncode, refused or []) == (0, []), (
            f"{refused}\n{done.stdout[-1000:]}\n{done.stderr[-1000:]}"
        )
        return done

    def attempt(self, task, *, resume=False, bare=False, sidecar_flags=(), env=None):
        mode = self.usage.resume if resume else self.usage.headless
        argv, env = self._launch([*mode.split(), task], bare, sidecar_flags, env)
        return self.workspace.run(*argv, env=env)

    @contextlib.contextmanager
    def on_terminal(self, *arguments, bare=False, sidecar_flags=(), env=None):
        """The interactive agent, as a `pexpect.spawn`."""
        self._finish_first_run()
        argv, env = self._launch(arguments, bare, sidecar_flags, env)
        options = {"dimensions": (40, 120), "encoding": "utf-8", "codec_errors": "replace", "timeout": 60}
        child = pexpect.spawn(
            argv[0], argv[1:], cwd=self.workspace.project, env=self.workspace.env | env, **options
        )
        try:
            yield child
        finally:
            if child.isalive():
                kill_tree(child.pid)
            child.close()

    def _finish_first_run(self):
        """Save the answers to the welcome screens, as a user has done long before."""
        project = str(self.workspace.project)
        answers = {
            "omp": {".omp/agent/config.yml": {"startup": {"setupWizard": False}}},
            "claude": {
                ".claude.json": {
                    "hasCompletedOnboarding": True,
                    "customApiKeyResponses": {"approved": ["dummy"]},
                    "projects": {project: {"hasTrustDialogAccepted": True}},
                }
            },
            "codex": {
                ".codex/auth.json": {"OPENAI_API_KEY": "dummy"},
                ".codex/config.toml": f'[projects."{project}"]\ntrust_level = "trusted"\n',
            },
            "gemini": {".gemini/settings.json": {"security": {"auth": {"selectedType": "gemini-api-key"}}}},
        }
        for name, content in answers.get(self.name, {}).items():
            path = self.workspace.home / name
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(content if isinstance(content, str) else json.dumps(content))

    def _launch(self, arguments, bare, sidecar_flags, env):
        argv, env = [self.name, *self.flags, *arguments], self.env | (env or {})
        if not bare:
            return [SIDECAR, "run", *sidecar_flags, "--", *argv], env
        proxy = (self.workspace.env | env).get("HTTPS_PROXY", "")
        return argv, {"PI_PROXY": proxy} | env  # omp heeds no other for Anthropic
