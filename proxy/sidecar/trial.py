"""`sidecar models bench`: a model's speed on one fixed prompt, with thinking off."""

import statistics
from collections.abc import Mapping
from typing import NamedTuple

import httpx
import trio

from sidecar import jsonio, models, outbound
from sidecar.dialects.providers import PROVIDERS, Provider
from sidecar.dialects.routes import CHAT, GEMINI
from sidecar.errors import SidecarError
from sidecar.features.routing.catalogue import Model
from sidecar.relay.to_provider import Declined, Round

TRIAL_SECONDS = 180
MIN_TOKENS = 300
MAX_TOKENS = 800
PROMPT = "In about 450 words of plain prose, explain how a hash table stores and finds its entries."


class Trial(NamedTuple):
    tokens_per_second: float
    first_token_seconds: float
    tokens: int


async def measure(model: Model, env: Mapping[str, str], trials: int) -> Trial:
    """Medians, and the longest reply. Raises SidecarError for a figure that would mislead."""
    provider = _provider_of(model, env)
    try:
        async with outbound.client(env) as http:
            results = [await _trial(http, provider, model.name, env) for _ in range(trials)]
    except Declined as declined:
        raise SidecarError(f"the provider answered HTTP {declined.response.status_code}") from None
    except (httpx.HTTPError, httpx.InvalidURL, OSError, trio.TooSlowError) as error:
        raise SidecarError(f"the provider did not answer ({type(error).__name__})") from error
    speeds, waits, tokens = zip(*results, strict=True)
    if max(tokens) < MIN_TOKENS:
        raise SidecarError(
            f"its longest reply had {max(tokens)} tokens, and a fair figure needs {MIN_TOKENS}"
        )
    return Trial(statistics.median(speeds), statistics.median(waits), max(tokens))


def _provider_of(model: Model, env: Mapping[str, str]) -> Provider:
    """A provider's usual key goes only to its usual address."""
    if model.base_url:
        provider = PROVIDERS.get(model.provider, PROVIDERS["openai"])
        provider = provider._replace(base=model.base_url, base_variable="", key_variable="")
    elif model.provider in PROVIDERS:
        provider = PROVIDERS[model.provider]
    else:
        raise SidecarError(f"give it a base_url, as its provider is none of {', '.join(PROVIDERS)}")
    provider = provider._replace(key_variable=model.key_variable or provider.key_variable)
    if provider.key_variable and not provider.headers(env):
        raise SidecarError(f"{provider.key_variable} is not set")
    return provider


async def _trial(http: httpx.AsyncClient, provider: Provider, name: str, env: Mapping[str, str]) -> Trial:
    dialect, url, family = provider.dialect, provider.url(env, name), models.family_of(name)
    request = dialect.simple_request(name, "", PROMPT, MAX_TOKENS)
    if "none" in (*family.efforts, *family.budgets):
        request = dialect.with_effort(request, "none", family.budgets.get("none"))
    if dialect is GEMINI:
        url = url.replace(":generateContent", ":streamGenerateContent?alt=sse")
    else:
        request |= {"stream": True} | ({"stream_options": {"include_usage": True}} if dialect is CHAT else {})
    headers = provider.headers(env) | {"content-type": "application/json"}
    round = Round("bench", name, dialect.splicer(request))
    with trio.fail_after(TRIAL_SECONDS):
        async with http.stream("POST", url, content=jsonio.dumps(request), headers=headers) as response:
            await round.accept(response)
            reply = await round.read()
    if reply.usage.reasoning or dialect.content_of(reply.messages).signatures:
        raise SidecarError("it reasoned before it answered, which hides its speed")
    timing = round.exchange(reply.usage, None)
    if (writing := timing.seconds - timing.first_token_seconds) < 0.01:
        raise SidecarError("its reply came all at once, so there is no speed to measure")
    return Trial(reply.usage.output / writing, timing.first_token_seconds, reply.usage.output)
