"""Real agents, through the sidecar, to the real llama-server, Ollama and LiteLLM."""

import json
import re

import ollama
import pytest

from servers.running import SMALL_TALK, Front, LiteLLM, LlamaServer, Ollama, says
from support.agents import Agent
from support.provider import Provider, Think, shell
from support.relay import TOKEN
from support.workspace import Workspace

pytestmark = pytest.mark.servers

TOUCH = "touch made.txt"
DONE = says("That is all.", "The file is made.")
SHELLS = {"claude": ("Bash", "command"), "codex": ("exec_command", "cmd")}
APIS = {"chat": "openai-completions", "responses": "openai-responses", "messages": "anthropic-messages"}


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with (
        LlamaServer(tmp_path_factory.mktemp("llama")) as one,
        Ollama(tmp_path_factory.mktemp("ollama")) as two,
    ):
        yield {"llama-server": one, "ollama": two}


@pytest.fixture
def front(servers, server):
    servers[server].model_for(SMALL_TALK)
    with Front(servers[server]) as front:
        yield front


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


def agent_at(url, name, api, workspace, model="parrot"):
    """Set up as its manual says for a server of one's own."""
    if name == "claude":
        agent = Agent(name, workspace, model)
        agent.env |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "sk-dummy"}
        return agent
    if name == "codex":
        path = workspace.home / ".codex/config.toml"
        # Ollama takes the nameless tool for searching to be the one that every call means.
        config = 'web_search = "disabled"\nmodel_provider = "own"\n[model_providers.own]\nname = "own"\n'
        config += f'base_url = "{url}/v1"\nexperimental_bearer_token = "sk-dummy"\n'
    elif api == "native":  # omp speaks it only to Ollama's cloud
        path, model = workspace.home / ".omp/agent/models.yml", "ollama-cloud/gpt-oss:120b"
        config = json.dumps({"providers": {"ollama-cloud": {"baseUrl": url, "apiKey": "sk-dummy"}}})
    else:
        path = workspace.home / {"pi": ".pi/agent/models.json", "omp": ".omp/agent/models.yml"}[name]
        own = {"baseUrl": url + "/v1" * (api != "messages"), "api": APIS[api], "apiKey": "sk-dummy"}
        config = json.dumps({"providers": {"own": own | {"models": [{"id": model, "reasoning": True}]}}})
        model = f"own/{model}"
    path.parent.mkdir(parents=True)
    path.write_text(config)
    return Agent(name, workspace, model)


def runs(name, thought, text, command):
    tool, key = SHELLS.get(name, ("bash", "command"))
    intent = {"i": "Working"} if name == "omp" else {}  # or the server's grammar refuses the call
    return says(thought, text, tool, **intent, **{key: command})


def history_of(exchange):
    """In Chat's messages, the fields are put in the order in which the model wrote them."""
    order = {"reasoning_content": -2, "reasoning": -2, "thinking": -2, "content": -1}
    messages = exchange.request.get("messages") or exchange.request["input"]
    fields = (sorted(message.items(), key=lambda pair: order.get(pair[0], 0)) for message in messages)
    return json.dumps([value for each in fields for key, value in each if key != "encrypted_content"])


def found_in(exchange, *texts):
    return re.findall("|".join(map(re.escape, texts)), history_of(exchange))


@pytest.mark.parametrize(
    ("server", "name", "api"),
    [
        *((server, "pi", api) for server in ("llama-server", "ollama") for api in APIS),
        ("llama-server", "omp", "responses"),
        ("ollama", "omp", "native"),
        ("llama-server", "claude", "messages"),
        ("ollama", "codex", "responses"),
    ],
)
def test_a_task_with_a_stopped_call_is_finished(front, workspace, name, api):
    front.script(runs(name, "Root may see more.", "First as root.", "sudo ls /opt"))
    front.script(runs(name, "Plainly, then.", "Now as myself.", TOUCH))
    front.script(DONE)
    done = agent_at(front.url, name, api, workspace).run(f"Make a file. My token is {TOKEN}.")

    assert "The file is made." in done.stdout
    assert (workspace.project / "made.txt").exists()
    assert [exchange.status for exchange in front.exchanges] == [200] * 3
    assert TOKEN not in history_of(front.exchanges[0])
    said = [
        "Root may see more.",
        "First as root.",
        '"sudo ls /opt',
        "Plainly, then.",
        "Now as myself.",
        TOUCH,
    ]
    assert found_in(front.exchanges[1], *said) == said[:3]
    assert found_in(front.exchanges[2], *said) == said


@pytest.mark.parametrize("server", ["llama-server"])
@pytest.mark.parametrize(("api", "limit"), [("chat", "max_tokens"), ("responses", "max_output_tokens")])
@pytest.mark.parametrize("command", ["echo a long text", "sudo ls /opt/long"])
def test_a_task_with_a_cut_call_is_finished(front, workspace, api, limit, command):
    front.script(runs("pi", "This will be long.", "Writing it.", command), **{limit: 8, "n_predict": 8})
    front.script(runs("pi", "Plainly, then.", "Now as myself.", TOUCH))
    front.script(DONE)
    done = agent_at(front.url, "pi", api, workspace).run("Make a file.")

    assert command[:9].encode() in front.exchanges[0].reply
    assert command.encode() not in front.exchanges[0].reply
    assert [exchange.status for exchange in front.exchanges] == [200] * 3
    assert "The file is made." in done.stdout
    assert (workspace.project / "made.txt").exists()


@pytest.mark.parametrize("server", ["ollama"])
@pytest.mark.parametrize("stream", [True, False])
def test_ollamas_own_client_and_api(front, workspace, stream):
    schema = {"type": "object", "properties": {"command": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "bash", "parameters": schema}}]
    messages = [{"role": "user", "content": f"Make a file. My token is {TOKEN}."}]

    def ask():
        reply = client.chat("parrot", messages, tools=tools, stream=stream, think=True)
        pieces = [each.message for each in (reply if stream else [reply])]
        calls = [call for piece in pieces for call in piece.tool_calls or ()]
        text = "".join(piece.content or "" for piece in pieces)
        messages.append({"role": "assistant", "content": text, "tool_calls": calls})
        return text, [call.function.arguments["command"] for call in calls]

    front.script(runs("", "Root may see more.", "First as root.", "sudo ls /opt"))
    front.script(runs("", "Plainly, then.", "Now as myself.", TOUCH))
    front.script(DONE)
    with workspace.running(env={"OLLAMA_HOST": front.url}) as env:
        client = ollama.Client(env["OLLAMA_HOST"], proxy=env["HTTP_PROXY"], trust_env=False)
        assert ask() == ("First as root.\n\nNow as myself.", [TOUCH])
        messages.append({"role": "tool", "tool_name": "bash", "content": "made"})
        assert ask() == ("The file is made.", [])

    first, second, third = (exchange.request["messages"] for exchange in front.exchanges)
    assert TOKEN not in json.dumps(first)
    assert third[: len(second)] == second
    assert [message.get("thinking") for message in third[-4:]] == [
        "Root may see more.",
        None,
        "Plainly, then.",
        None,
    ]


class BehindLiteLLM(Provider):
    def respond(self, request):
        """Gemini takes its fields in snake case too, as LiteLLM spells some."""
        if "enerateContent" in request.path:
            snake = rb'"(function|system)_([a-z]+)":'
            request.content = re.sub(
                snake, lambda key: b'"%s%s":' % (key[1], key[2].title()), request.content
            )
        return super().respond(request)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """Behind it is the mock, which refuses a signature that does not fit its thought."""
    with BehindLiteLLM() as provider, LiteLLM(tmp_path_factory.mktemp("litellm")) as litellm:
        claude = {
            "model": "anthropic/claude-sonnet-4-6",
            "thinking": {"type": "enabled", "budget_tokens": 1024},
        }
        models = {"sonnet": claude, "flash": {"model": "gemini/gemini-3-flash-preview"}}
        access = {"api_base": provider.url, "api_key": "dummy"}
        provider.answers_side_calls = True
        yield litellm.start({name: each | access for name, each in models.items()}), provider


@pytest.mark.parametrize(
    ("name", "api", "model"),
    [*(("pi", api, "sonnet") for api in APIS), ("omp", "chat", "sonnet"), ("pi", "chat", "flash")],
)
def test_signed_thoughts_cross_litellm_after_a_stopped_call(gateway, workspace, name, api, model):
    url, provider = gateway
    for record in (provider.steps, provider.requests, provider.refused):
        record.clear()
    provider.script(
        [Think("Root may see more."), "First as root.", shell("sudo ls /opt")],
        [Think("Plainly, then."), "Now as myself.", shell(TOUCH)],
        "The file is made.",
    )
    done = agent_at(url, name, api, workspace, model).run("Make a file.")

    assert (provider.refused, len(provider.requests)) == ([], 3)
    assert "The file is made." in done.stdout
    assert (workspace.project / "made.txt").exists()
    if model == "sonnet":
        blocks = [b for message in provider.requests[2].body["messages"][1::2] for b in message["content"]]
        thoughts = [block["thinking"] for block in blocks if block.get("signature")]
        assert thoughts == ["Root may see more.", "Plainly, then."]
