"""The real servers on loopback, and a front that makes one of them follow a script."""

import contextlib
import json
import socket
import subprocess
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple

import httpx
import pytest

from servers import programs
from support import namespace
from support.script import Http
from support.server import Server
from support.workspace import kill_tree

START_SECONDS = 120
# A byte of the prompt is a token, so these show little of what an agent sends. The servers derive their
# parsers from them.
JINJA = r"""
{%- for tool in tools or [] %}{{ tool.function.name }} {% endfor %}
{%- for turn in messages %}{{ '<|im_start|>' + turn.role + '\n' }}
{%- if turn.reasoning_content %}<think>{{ turn.reasoning_content }}</think>{% endif %}
{{- (turn.content or '')[:100] }}
{%- for call in turn.tool_calls or [] %}
{{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
{{- call.function.arguments | tojson }}{{ '}\n</tool_call>' }}
{%- endfor %}{{ '<|im_end|>\n' }}
{%- endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""
GO_TEMPLATE = """{{ len .Tools }}{{ range .Messages }}{{ if eq .Role "assistant" }}
{{- if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}
{{- if .ToolCalls }}<tool_call>{{ range .ToolCalls }}{{ .Function }}{{ end }}</tool_call>{{ end }}
{{ end }}{{ end }}assistant:"""


def says(thought, text, tool=None, **arguments):
    """The pieces of one reply. The eighth ends inside the call's last argument."""
    pieces = ["<think>", thought, "</think>", text[:3], text[3:]]
    call = json.dumps({"name": tool, "arguments": arguments})
    return (*pieces, "<tool_call>", f"\n{call[:5]}", call[5:-5], f"{call[-5:]}\n", "</tool_call>")[
        : 10 if tool else 5
    ]


SMALL_TALK = says("Nothing to do.", "Here I am.")


class Processes(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        assert namespace.is_inside(), "a real server runs only in the loopback namespace"
        self.folder, self._models = folder, {}
        self.env = {"HOME": str(folder), "PATH": "/usr/bin:/bin"}

    def program(self, name):
        return programs.install(name) or pytest.skip(f"not installed: {programs.PACKAGES[name][0]}")

    def serve(self, argv, port, health, env=None):
        log = self.enter_context((self.folder / f"{port}.log").open("w+"))
        options = {"cwd": self.folder, "env": self.env | (env or {}), "stdout": log, "stderr": log}
        process = self.enter_context(subprocess.Popen(list(map(str, argv)), **options))
        self.callback(kill_tree, process.pid)
        url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(httpx.TransportError):
                if httpx.get(url + health, trust_env=False, verify=False).is_success:
                    return url
            time.sleep(0.1)
        raise RuntimeError(f"{argv[0]} did not start:\n{Path(log.name).read_text()[-3000:]}")

    def model_for(self, pieces):
        """The URL and the name of a model that says them."""
        if pieces not in self._models:
            file = self.folder / f"parrot{len(self._models)}.gguf"
            python = self.program("gguf-dump").with_name("python")
            subprocess.run([python, "-P", Path(__file__).with_name("parrot.py"), file, *pieces], check=True)
            self._models[pieces] = self.load(file), file.stem
        return self._models[pieces]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class LlamaServer(Processes):
    def load(self, file):
        port = free_port()
        argv = [self.program("llama-server"), "-m", file, "--alias", "parrot", "--chat-template", JINJA]
        options = [
            "--jinja",
            "--temp",
            0,
            "-c",
            1 << 17,
            "-n",
            99,
            "-np",
            1,
            "-t",
            1,
            "--poll",
            0,
            "--port",
            port,
        ]
        return self.serve([argv[0], *options, *argv[1:]], port, "/health")


class Ollama(Processes):
    url = None

    def load(self, file):
        ollama = self.program("ollama")
        if not self.url:
            port = free_port()
            self.env |= {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
            self.url = self.serve([ollama, "serve"], port, "/", {"OLLAMA_MAX_LOADED_MODELS": "9"})
        recipe = file.with_suffix(".modelfile")
        recipe.write_text(f'FROM {file}\nPARAMETER num_thread 1\nTEMPLATE """{GO_TEMPLATE}"""')
        subprocess.run(
            [ollama, "create", file.stem, "-f", recipe], env=self.env, check=True, capture_output=True
        )
        return self.url


class LiteLLM(Processes):
    def start(self, models):
        """`models` has the parameters for each name."""
        config = {
            "model_list": [{"model_name": name, "litellm_params": each} for name, each in models.items()],
            "litellm_settings": {"drop_params": True},
            "general_settings": {"master_key": "sk-dummy"},
        }
        (self.folder / "gateway.yaml").write_text(json.dumps(config))
        port = free_port()
        argv = [self.program("litellm"), "--config", "gateway.yaml", "--host", "127.0.0.1", "--port", port]
        return self.serve(argv, port, "/health/liveliness", {"LITELLM_LOCAL_MODEL_COST_MAP": "True"})


class Exchange(NamedTuple):
    request: dict
    status: int
    reply: bytes


class Front(Server):
    """A parrot has only one reply, so this picks the model for each request. Replies pass untouched."""

    def __init__(self, server):
        super().__init__()
        self._server, self._steps, self.exchanges = server, deque(), []
        self._http = httpx.Client(trust_env=False, verify=False, timeout=START_SECONDS)

    def script(self, pieces, **fields):
        """`fields` are put into the request that gets this reply."""
        self._steps.append((*self._server.model_for(pieces), fields))

    def respond(self, request):
        body = json.loads(request.content or "{}")
        is_step = bool(body.get("tools") and self._steps)
        url, model, fields = self._steps.popleft() if is_step else (*self._server.model_for(SMALL_TALK), {})
        sent = body | {"model": model} | fields if body else None
        response = self._http.request(request.method, url + request.path, json=sent)
        if body.get("tools"):
            self.exchanges.append(Exchange(body, response.status_code, response.content))
        return Http(
            response.status_code, response.content, {"content-type": response.headers["content-type"]}
        )
