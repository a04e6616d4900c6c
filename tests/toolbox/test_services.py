"""Tools that call somebody's API, against stand-ins that refuse what is not in the documented request."""

import base64
import email
import json
from typing import Literal

import msgspec
import pytest

from support.provider import Http

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


class Strict(msgspec.Struct, forbid_unknown_fields=True):
    pass


class Exa(Strict, rename="camel"):
    query: str
    num_results: int
    type: Literal["auto"]
    contents: dict[Literal["summary"], dict[Literal["query"], str]]
    include_domains: list[str] = []
    exclude_domains: list[str] = []
    start_published_date: str = ""
    end_published_date: str = ""


class ParallelSettings(Strict):
    max_results: int
    excerpt_settings: dict[Literal["max_chars_per_result"], int]
    source_policy: dict[Literal["include_domains", "exclude_domains", "after_date"], list[str] | str] = {}


class Parallel(Strict):
    search_queries: list[str]
    objective: str
    mode: Literal["turbo", "fast", "basic", "advanced"]
    advanced_settings: ParallelSettings


def stand_in(provider, address, header, shape, answer):
    """Returns the list that accepted requests are added to."""
    host, _, path = address.partition("/")
    accepted = []

    def route(request):
        if request.host != host or request.headers.get(header, "").removeprefix("Bearer ") != "right":
            return Http(401, {"error": "bad key"})
        accepted.append(msgspec.json.decode(request.raw, type=shape) if shape else request)
        return Http(200, answer)

    provider.routes[f"/{path}"] = route
    return accepted


def test_exa(tools, provider, token):
    found = {"results": [{"url": "https://a.example/1", "title": "One", "summary": "About one."}]}
    asked = stand_in(provider, "api.exa.ai/search", "x-api-key", Exa, found)
    assert "set EXA_API_KEY" in tools.fails("web_search", query="trio")
    tools.env["EXA_API_KEY"] = "wrong"
    assert "401" in tools.fails("web_search", query="trio")
    tools.env["EXA_API_KEY"] = "right"
    query = f"trio site:a.example -site:b.example after:2024-01-02 {token}"
    assert tools("web_search", query=query, limit=3) == "[1] One\nhttps://a.example/1\nAbout one."
    [request] = asked
    assert request.query.startswith("trio [SECRET:")
    assert (request.include_domains, request.exclude_domains) == (["a.example"], ["b.example"])
    assert (request.start_published_date, request.num_results) == ("2024-01-02", 3)
    assert "YYYY-MM-DD" in tools.fails("web_search", query="trio after:01/02/2024")


def test_parallel(tools, provider):
    results = [
        {"url": f"https://a.example/{y}", "publish_date": f"{y}-06-01", "excerpts": ["x"]}
        for y in (2020, 2026)
    ]
    asked = stand_in(provider, "api.parallel.ai/v1/search", "x-api-key", Parallel, {"results": results})
    tools.env["PARALLEL_API_KEY"] = "right"
    assert tools("web_search", query="trio before:2021-01-01") == "[1] \nhttps://a.example/2020\nx"
    tools("web_search", query="trio", recency="week")
    assert asked[1].search_queries == ["trio"]
    assert "after_date" in asked[1].advanced_settings.source_policy


@pytest.mark.parametrize(
    ("variable", "dialect"),
    [("ANTHROPIC_API_KEY", "anthropic"), ("OPENAI_API_KEY", "chat"), ("GEMINI_API_KEY", "gemini")],
)
def test_inspect_image(tools, provider, variable, dialect):
    tools.file("a.png", PNG)
    tools.env[variable] = "right"
    provider.script("A red square.")
    assert tools("inspect_image", path="a.png", question="What is it?") == "A red square."
    [request] = provider.requests
    assert request.dialect == dialect
    assert base64.b64encode(PNG) in request.raw
    assert any(value.endswith("right") for value in request.headers.values())
    assert "not a PNG" in tools.fails("inspect_image", path=tools.file("a.txt", "x").name, question="?")


def test_image_gen(tools, provider):
    tools.env["OPENAI_API_KEY"] = "right"
    answer = {"data": [{"b64_json": base64.b64encode(PNG).decode()}] * 2}
    made = stand_in(provider, "api.openai.com/v1/images/generations", "authorization", None, answer)
    changed = stand_in(provider, "api.openai.com/v1/images/edits", "authorization", None, answer)
    tools("image_gen", prompt="A cat", n=2, outputPath="art/cat.png")
    assert [path.read_bytes() for path in (tools.project / "art").glob("cat-[12].png")] == [PNG, PNG]
    for refused in ({"outputPath": "art/cat-1.png"}, {"size": "100x100"}, {"background": "transparent"}):
        tools.fails("image_gen", prompt="A cat", **refused)
    sent = {"model": "gpt-image-2", "prompt": "A cat", "n": 2, "size": "auto", "quality": "medium"}
    assert [json.loads(request.raw) for request in made] == [sent | {"output_format": "png"}]

    assert "output/imagegen/" in tools("image_gen", prompt="Add a hat", images=["art/cat-1.png"])
    form = email.message_from_bytes(
        f"content-type: {changed[0].headers['content-type']}\n\n".encode() + changed[0].raw
    )
    parts = {part.get_param("name", header="content-disposition"): part for part in form.get_payload()}
    assert (parts["prompt"].get_payload(), parts["image[]"].get_content_type()) == ("Add a hat", "image/png")


def test_render_mermaid(tools):
    drawing = tools(
        "render_mermaid", mermaid="graph LR\nCart-->Till", config={"useAscii": True}, outputPath="d.txt"
    )
    assert any("Cart" in line and "->" in line and "Till" in line for line in drawing.splitlines())
    assert (tools.project / "d.txt").read_text() in drawing
    assert "exists" in tools.fails("render_mermaid", mermaid="graph LR\nA-->B", outputPath="d.txt")
    assert "nothing could be drawn" in tools.fails("render_mermaid", mermaid="no diagram")
