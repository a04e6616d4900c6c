"""Real Chromium, on local pages."""

import importlib.util
import json
import shutil
from pathlib import Path

import pytest

from support.provider import Http

pytestmark = pytest.mark.skipif(
    not (shutil.which("chromium") and importlib.util.find_spec("playwright")),
    reason="needs Chromium and the browser extra",
)
PAGE = b"""<title>Shop</title><input id=name aria-label=Name><select><option>S<option>L</select>
<button onclick="out.textContent = confirm('Sure?') ? 'Hi ' + document.querySelector('input').value : 'No'">
Greet</button><p id=out></p>"""


@pytest.fixture
def url(tools, provider):
    provider.routes["/shop"] = lambda _: Http(200, PAGE, {"content-type": "text/html"})
    yield f"{provider.url}/shop"
    tools("browser", action="close", all=True)


def test_a_tab_lasts_from_one_command_to_the_next(tools, workspace, url):
    def browser(**arguments):
        done = workspace.sidecar("tool", "browser", json.dumps(arguments))
        assert done.returncode == 0, done.stderr
        return done.stdout

    try:
        outline = browser(action="open", url=url, dialogs="accept")
        assert outline.startswith(f"[main] Shop {url}")
        button = outline.split('button "Greet" [ref=')[1].partition("]")[0]
        browser(action="run", code="await tab.fill('#name', 'A'); await tab.type('xpath///input', 'nn')")
        clicked = browser(action="run", code=f"await tab.click('{button}'); return tab.text('#out')")
        assert clicked == "Hi Ann\nconfirm accepted: Sure?\n"
    finally:
        assert browser(action="close") == "Closed 1 tab; open: none\n"
    assert workspace.sidecar("tool", "browser", '{"action": "run", "code": "1"}').returncode == 1


def test_scripts(tools, url):
    tools("browser", action="open", url=url, viewport={"width": 400, "height": 300})
    tools("browser", action="open", name="other", url="about:blank")
    code = """
        const seen = [];
        cdp.on('Runtime.consoleAPICalled', (event) => seen.push(event.args[0].value));
        await cdp.send('Runtime.enable');
        await tab.select('select', 'L');
        await tab.click('text/Greet');
        display(await tab.evaluate((n) => (console.log('logged'), [innerWidth + n, out.textContent]), 1));
        while (!seen.length) await wait(10);
        await tab.screenshot();
        return seen"""
    output = tools.attempt("browser", action="run", code=code)
    assert output.text.startswith('[401,"No"]\n["logged"]')
    assert output.picture.data == Path(output.text.rpartition("screenshot: ")[2]).read_bytes()
    assert (
        tools.fails("browser", action="run", code="display(1); assert(false, 'wrong')") == "1\nError: wrong"
    )
    assert "stopped after 3 s" in tools.fails("browser", action="run", code="for (;;);", timeout=3)
    assert tools("browser", action="run", name="other", code="return tab.url()") == "about:blank"


def test_pages_and_scripts_stay_inside_the_project(tools, url, tmp_path):
    outside = tmp_path / "outside.html"
    outside.write_text("private words")
    page = tools.file("a.html", f'<p>ours</p><iframe src="{outside.as_uri()}"></iframe>')
    outline = tools("browser", action="open", url=page.as_uri())
    assert "ours" in outline
    assert "private words" not in outline
    for address in (outside.as_uri(), f"view-source:{outside.as_uri()}"):
        assert "private words" not in tools.fails("browser", action="open", url=address)
    assert "not among" in tools.fails(
        "browser", action="run", code="await cdp.send('Page.navigate', {url: 'about:blank'})"
    )
    assert tools("browser", action="run", code="return typeof require + typeof process") == "undefined" * 2


def test_obscura_is_reached_over_its_port(tools, workspace, url, tmp_path):
    """The stand-in takes Obscura's arguments, and serves Chromium's protocol."""
    flags = f"--headless --no-first-run --disable-background-networking --user-data-dir={tmp_path}/profile"
    sandbox = '$([ "$(id -u)" = 0 ] && echo --no-sandbox)'
    workspace.add_program(
        "obscura",
        f'[ "$1 $2" = "serve --port" ] && exec chromium {flags} {sandbox} --remote-debugging-port=$3',
    )
    tools.env["OBSCURA_PATH"] = str(workspace.bin / "obscura")
    assert "Greet" in tools("browser", action="open", url=url)
    assert (tmp_path / "profile").exists()
