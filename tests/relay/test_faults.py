"""Broken providers, features, ledgers and requests: nothing is lost, nothing hangs, and safety holds."""

import contextlib
import json
import sqlite3
import threading

import httpx
import pytest
import trio

from sidecar.features.base import Feature
from sidecar.ledger import archive
from sidecar.relay import pipeline, to_agent
from support.provider import Cut, Http, Stall, shell
from support.relay import TOKEN, assemble, assert_only_appended, events_of
from support.server import CODECS

LOG = "".join(f"step {number}: compiled unit_{number * 7919}\n" for number in range(2000))
SOON = {"retry-after": "0"}


@pytest.mark.parametrize("status", [429, 529])
async def test_a_hidden_turn_is_retried(stage, provider, status):
    provider.script(["Trying. ", shell("sudo ls")], Http(status, headers=SOON), "Done.")
    assert await stage.chat().say("Go.") == "Trying. Done."
    assert provider.requests[1].body == provider.requests[2].body


@pytest.mark.parametrize(
    "steps", [[Http(529, headers=SOON)] * 6, [Http(429, headers={"retry-after": "120"})]]
)
async def test_a_hidden_turn_that_keeps_failing_ends_in_the_providers_error(stage, provider, steps):
    chat = stage.chat()
    provider.script(shell("sudo ls"), *steps, "Done.")
    await chat.say("Go.")
    assert chat.events[-1]["error"]["message"] == "scripted error"
    assert await chat.ask() == "Done."
    assert provider.requests[-1].body == provider.requests[0].body


@pytest.mark.parametrize("before", [[], [shell("sudo ls")]])
async def test_a_stream_that_is_cut_is_cut_for_the_agent_too_without_its_call(stage, provider, before):
    provider.script(*before, ["Deleting.", shell("rm -r build"), Cut()])
    seen = []

    async def read():
        async with streaming(stage) as stream:
            async for line in stream:
                seen.append(line)

    with pytest.raises(httpx.RemoteProtocolError):
        await read()
    assert assemble(events_of("\n".join(seen))) == [{"type": "text", "text": "Deleting."}]


@pytest.mark.parametrize(
    "stream",
    [
        b"",
        b"<html>Bad gateway</html>",
        b'event: content_block_delta\ndata: {"type": "content_block_delta", "index": 3}\n\n',
        b'event: content_block_start\ndata: {"type": "content_block_st\n\n',
    ],
)
async def test_a_broken_stream_with_no_call_arrives_as_it_came(stage, provider, stream):
    chat = stage.chat()
    chat.messages = [{"role": "user", "content": [{"type": "text", "text": "Go."}]}]
    provider.script(Http(200, stream, {"content-type": "text/event-stream"}))
    assert (await stage.post(chat.body())).content == stream


@contextlib.asynccontextmanager
async def streaming(stage, text="Go."):
    chat = stage.chat()
    chat.messages = [{"role": "user", "content": [{"type": "text", "text": text}]}]
    async with stage.http.stream("POST", stage.url + "/v1/messages", json=chat.body()) as response:
        yield response.aiter_lines()


@pytest.mark.parametrize("before", [[], [shell("sudo ls")]])
async def test_a_held_stream_is_kept_alive(stage, provider, monkeypatch, before):
    monkeypatch.setattr(to_agent, "KEEPALIVE_SECONDS", 0.02)
    go_on = threading.Event()
    provider.script(*before, [shell("ls"), Stall(go_on)])
    lines = []
    async with streaming(stage) as stream:
        async for line in stream:
            lines.append(line)
            if lines.count("event: ping") > 5:
                go_on.set()
    assert events_of("\n".join(lines))[-1]["type"] == "message_stop"


async def test_a_stream_that_stays_open_after_its_end_does_not_hold_the_reply(stage, provider, monkeypatch):
    monkeypatch.setattr("sidecar.relay.to_provider.LINGER_SECONDS", 0.5)
    respond = provider.respond

    def lingering(request):
        headers, pieces = respond(request)
        return headers, [b"".join(pieces), Stall()]

    monkeypatch.setattr(provider, "respond", lingering)
    provider.script(shell("ls"))
    chat = stage.chat()
    await chat.say("Go.")
    assert (len(chat.calls), chat.events[-1]["type"]) == (1, "message_stop")


async def test_hanging_up_cancels_the_upstream_request(stage, provider):
    provider.script(["Thinking", Stall()])
    async with streaming(stage) as stream:
        async for line in stream:
            if "Thinking" in line:
                break
    with trio.fail_after(30):
        while not provider.requests[0].abandoned:
            await trio.sleep(0.02)


async def test_a_provider_that_cannot_be_reached_is_named(stage, provider, monkeypatch):
    with trio.socket.socket() as unused:
        await unused.bind(("127.0.0.1", 0))
        stage.provider = type("Gone", (), {"url": f"http://127.0.0.1:{unused.getsockname()[1]}"})
        chat = stage.chat()
        await chat.say("Go.")
    assert chat.response.status_code == 502
    assert "cannot reach 127.0.0.1" in chat.response.json()["error"]["message"]


def add_crashing_feature(monkeypatch, hook, *, fails_closed):
    def crash(self, *arguments):
        raise RuntimeError(TOKEN)

    crashing = type("Crashing", (Feature,), {"name": "crashing", "fails_closed": fails_closed, hook: crash})
    monkeypatch.setattr(pipeline, "FEATURES", [*pipeline.FEATURES, crashing])


@pytest.mark.parametrize(
    "hook", ["overlay", "shape", "prepare", "note", "replied", "judge", "finish", "settle"]
)
@pytest.mark.crashes("crashing.*")
async def test_a_crash_elsewhere_only_skips_that_feature(stage, provider, monkeypatch, hook):
    add_crashing_feature(monkeypatch, hook, fails_closed=False)
    chat = stage.chat()
    provider.script(shell("ls"), "Done.")
    await chat.say("Go.")
    assert await chat.answer("a.txt") == "Done."
    assert "crashing was skipped after an error: RuntimeError" in stage.run.notices


@pytest.mark.crashes("crashing.judge")
async def test_a_crash_in_a_guard_stops_the_call(stage, provider, monkeypatch):
    add_crashing_feature(monkeypatch, "judge", fails_closed=True)
    chat = stage.chat()
    provider.script(shell("ls"))
    await chat.say("Go.")
    assert chat.calls == []
    assert "crashing failed (RuntimeError)" in chat.events[-1]["error"]["message"]


@pytest.mark.crashes("redaction", "*.prefix")
async def test_a_crash_in_redaction_stops_the_request(stage, provider, monkeypatch):
    monkeypatch.setattr("sidecar.redaction.Redactor._secrets_in", lambda *_: 1 / 0)
    chat = stage.chat()
    await chat.say(TOKEN)
    assert "redaction failed (ZeroDivisionError)" in chat.response.json()["error"]["message"]
    assert provider.requests == []


def lock(stage):
    stage.run.ledger.query("SELECT 1")
    stage.holder = sqlite3.connect(stage.ledger_path)
    stage.holder.execute("BEGIN IMMEDIATE")


def corrupt(stage):
    stage.ledger_path.parent.mkdir()
    stage.ledger_path.write_bytes(b"not a database" * 500)


def from_the_future(stage):
    stage.ledger_path.parent.mkdir()
    sqlite3.connect(stage.ledger_path).execute("PRAGMA user_version = 99").connection.close()


def read_only(stage):
    stage.run.ledger.query("PRAGMA query_only = ON")


def full(stage):
    stage.run.ledger.query("CREATE TABLE filler (bytes)")
    for table in ("conversations", "archive", "audit"):
        stage.run.ledger.query(
            f"CREATE TRIGGER fill_{table} BEFORE INSERT ON {table}"
            " BEGIN INSERT INTO filler VALUES (zeroblob(1e6)); END"
        )
    stage.run.ledger.query("PRAGMA max_page_count = 1")


@pytest.mark.parametrize("spoil", [lock, corrupt, from_the_future, read_only, full])
async def test_without_a_ledger_the_conversation_is_still_safe_and_whole(stage, provider, spoil):
    spoil(stage)
    chat = stage.chat()
    provider.script(shell("sudo ls"), shell("make"), shell("ls"), "Done.")
    await chat.say(f"Use {TOKEN}.")
    await chat.answer(LOG)
    assert await chat.answer("a.txt") == "Done."
    assert_only_appended(provider.requests)
    assert TOKEN not in provider.requests[-1]
    assert provider.requests[-1].results[1].text == LOG  # it could not be archived, so it is not cut
    assert any("ledger" in notice for notice in stage.run.notices)


async def test_what_a_locked_ledger_missed_is_written_later(stage, provider):
    lock(stage)
    chat = stage.chat()
    provider.script(shell("sudo ls"), shell("ls"), shell("pwd"), "Done.")
    await chat.say("Go.")
    stage.holder.close()
    await chat.answer("a.txt")
    await stage.start()
    await chat.answer("/")
    assert_only_appended(provider.requests)


async def test_a_ledger_deleted_in_mid_run_is_put_back(stage, provider):
    chat = stage.chat()
    provider.script(shell("sudo ls"), shell("make"), shell("ls"), shell("pwd"), "Done.")
    await chat.say("Go.")
    await chat.answer(LOG)
    stage.ledger_path.unlink()
    await chat.answer("a.txt")
    await stage.start()
    await chat.answer("/")
    assert_only_appended(provider.requests)
    assert archive.get(stage.run.ledger, archive.id_of(LOG)) == LOG


@pytest.mark.parametrize("encoding", [None, *CODECS])
async def test_a_body_past_the_limit_is_refused(stage, provider, monkeypatch, encoding):
    monkeypatch.setattr("sidecar.relay.server.MAX_BODY_BYTES", 1 << 20)
    monkeypatch.setattr("sidecar.relay.request.MAX_BODY_BYTES", 1 << 20)
    body = json.dumps({"messages": [{"role": "user", "content": "a" * (4 << 20)}]}).encode()
    headers = {"content-encoding": encoding} if encoding else {}
    response = await stage.post(CODECS[encoding].compress(body) if encoding else body, headers=headers)
    assert (response.status_code, response.json()["error"]["type"]) == (413, "request_too_large")
    assert provider.seen == []


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b"", {}),
        (b"[1]", {}),
        (b'{"messages": [3]}', {}),
        (b'{"messages": [{"role": "user", "content": [{"type": "text"}]}]}', {}),
        (b'{"messages": ' + b"[" * 100_000, {}),
        (b'{"messages": [{"role": "user", "x": ' + b"[" * 300 + b"]" * 300 + b"}]}", {}),
        (b"{}", {"content-encoding": "gzip"}),
        (b"{}", {"authorization": "AWS4-HMAC-SHA256 Credential=x"}),
    ],
    ids=range(8),
)
@pytest.mark.crashes("request")
async def test_a_request_that_cannot_be_read_is_refused_in_the_providers_shape(
    stage, provider, body, headers
):
    response = await stage.post(body, headers=headers)
    assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error")
    assert provider.seen == []


async def test_an_unreadable_route_needs_to_be_listed(stage, provider):
    provider.routes["/converse"] = lambda request: Http(200, request.raw)
    refused = await stage.post(b"\x00\x01", "/model/m/converse")
    assert "pass_through" in refused.json()["error"]["message"]
    await stage.start(pass_through="127.0.0.1/model")
    assert (await stage.post(b"\x00\x01", "/model/m/converse")).content == b"\x00\x01"


async def test_other_routes_pass_untouched_but_text_for_a_model_is_redacted(stage, provider):
    for path in ("/oauth/token", "/embeddings"):
        provider.routes[path] = lambda request: Http(200, request.raw, {"x-mine": "1"})
    login = await stage.post({"refresh_token": TOKEN}, "/v1/oauth/token")
    assert (login.json(), login.headers["x-mine"]) == ({"refresh_token": TOKEN}, "1")
    assert (await stage.post({"input": [TOKEN]}, "/v1/embeddings")).json()["input"][0].startswith("[SECRET:")


@pytest.mark.crashes("relay")
async def test_a_crash_of_the_relay_in_mid_stream_ends_in_an_error_event(stage, provider, monkeypatch):
    monkeypatch.setattr("sidecar.relay.loop.decide", lambda *_: 1 / 0)
    chat = stage.chat()
    provider.script(["Looking.", shell("ls")])
    await chat.say("Go.")
    assert chat.calls == []
    assert "ZeroDivisionError in the relay" in chat.events[-1]["error"]["message"]


async def test_a_ledger_that_cannot_be_used_is_named_once(stage, provider, monkeypatch):
    class Keeping(Feature):
        name = "keeping"

        async def note(self, request):
            self.run.ledger.query("SELECT 1")

    monkeypatch.setattr(pipeline, "FEATURES", [*pipeline.FEATURES, Keeping])
    corrupt(stage)
    provider.script("Hello.")
    await stage.chat().say("Fix the build.")
    assert sum("cannot be used" in notice for notice in stage.run.notices) == 1
