"""Jev, the Typesafe SystemOne API: one state and named questions in, probabilities and labels out."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import httpx
import msgspec
import trio

from sidecar import jsonio
from sidecar.errors import SidecarError
from sidecar.jsonio import Json

KEY_VARIABLE = "TYPESAFE_API_KEY"
DEADLINE_SECONDS = 8.0  # for a call and its one retry: somebody is waiting
MAX_RETRY_WAIT_SECONDS = 2.0


class JevError(SidecarError):
    pass


class TooLarge(JevError):
    """The same request would fail again; a smaller one may not."""


class _YesNo(msgspec.Struct):
    noul: Annotated[float, msgspec.Meta(ge=0, le=1)]


class _Response(msgspec.Struct):
    answers: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Answers:
    by_name: Json

    def probability(self, name: str) -> float:
        """Of yes."""
        try:
            return msgspec.convert(self.by_name.get(name), _YesNo).noul
        except msgspec.ValidationError:
            raise JevError(f"Jev gave no usable answer to the question {name!r}") from None

    def label(self, name: str) -> str | None:
        answer = self.by_name.get(name)
        label = answer.get("choice") if isinstance(answer, dict) else None
        return label.strip().lower() if isinstance(label, str) else None


def yes_no(question: str, *, yes: str, no: str) -> Json:
    return {"type": "noul", "instructions": question, "criteria": {"true": yes, "false": no}}


def choice[Label: str](question: str, labels: Mapping[Label, str]) -> Json:
    return {"type": "choice", "instructions": question, "criteria": dict(labels)}


def has_key(env: Mapping[str, str]) -> bool:
    return bool(env.get(KEY_VARIABLE, "").strip())


async def ask(http: httpx.AsyncClient, env: Mapping[str, str], state: Json, questions: Json) -> Answers:
    """The state must be redacted already. Every failure is a JevError."""
    key = env.get(KEY_VARIABLE, "").strip()
    if not re.fullmatch(r"[!-~]+", key):
        raise JevError(f"{KEY_VARIABLE} must be printable ASCII with no spaces")
    url = (env.get("TYPESAFE_BASE_URL", "").strip() or "https://api.typesafe.ai").rstrip("/")
    model = env.get("TYPESAFE_DEFAULT_MODEL", "").strip() or "jev-latest"
    body = jsonio.dumps({"model": model, "state": state, "questions": questions})
    headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
    try:
        with trio.fail_after(DEADLINE_SECONDS):
            request = http.build_request("POST", f"{url}/v1/systemone", content=body, headers=headers)
            response = await http.send(request)
            if (wait := _retry_wait(response)) is not None:
                await trio.sleep(wait)
                request.headers["x-typesafe-retry-count"] = "1"
                response = await http.send(request)
    except trio.TooSlowError:
        raise JevError(f"Jev did not answer within {DEADLINE_SECONDS:g} s") from None
    except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
        raise JevError(f"Jev cannot be reached ({type(error).__name__})") from error
    return _read(response)


def _retry_wait(response: httpx.Response) -> float | None:
    if response.status_code not in (408, 429) and not response.is_server_error:
        return None
    try:
        if "retry-after-ms" in response.headers:
            wait = float(response.headers["retry-after-ms"]) / 1000
        else:
            wait = float(response.headers.get("retry-after", 0.5))
    except ValueError:
        return None  # a date
    return wait if 0 <= wait <= MAX_RETRY_WAIT_SECONDS else None


def _read(response: httpx.Response) -> Answers:
    # An error's body is never quoted: it may repeat the request or the key.
    if response.status_code == 413 or (response.status_code == 400 and "max_tokens" in response.text):
        raise TooLarge("the request is too large for Jev")
    if response.status_code in (401, 403):
        raise JevError(f"Jev refused {KEY_VARIABLE} (HTTP {response.status_code})")
    if not response.is_success:
        raise JevError(f"Jev answered HTTP {response.status_code}")
    try:
        return Answers(msgspec.convert(jsonio.loads(response.content), _Response).answers)
    except ValueError:
        raise JevError("Jev's reply cannot be read") from None
