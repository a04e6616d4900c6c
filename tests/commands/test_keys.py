import json

import platformdirs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar import cli
from sidecar.cli import keys

OWN = '{ "key": "ctrl+k", "command": "open", "args": "https://a.example/*,]" }'


@pytest.fixture
def file(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = platformdirs.user_config_path("Cursor") / "User"
    folder.mkdir(parents=True)
    return folder / "keybindings.json"


def test_a_file_changes_only_when_asked_and_only_once(file, capsys):
    file.write_bytes(before := f"\ufeff// Mine\r\n[\r\n  {OWN} // last ]\r\n]\r\n".encode())
    assert cli.main(["keys"]) == 0 and file.read_bytes() == before
    assert "--write" in capsys.readouterr().out
    for _ in range(2):
        assert cli.main(["keys", "--write"]) == 0
    text = file.read_bytes().decode()
    assert text.startswith(f"// Mine\r\n[\r\n  {OWN}, // last ]\r\n") and text.count("\n") == text.count(
        "\r\n"
    )
    sent = {binding["key"]: binding["args"]["text"] for binding in keys.bindings_in(text)[1:]}
    assert sent == {"shift+enter": "\x1b[13;2u", "ctrl+enter": "\x1b[13;5u", "alt+up": "\x1b[1;3A"}
    assert file.with_name("keybindings.json.before-sidecar").read_bytes() == before


@pytest.mark.parametrize(("when", "count"), [("terminalFocus", 3), ("editorFocus && !terminalFocus", 4)])
def test_the_persons_own_binding_for_the_terminal_stays(file, when, count):
    file.write_text(json.dumps([own := {"key": "Shift+Enter", "command": "mine", "when": when}]))
    cli.main(["keys", "cursor", "--write"])
    bindings = keys.bindings_in(file.read_text())
    assert (bindings[0], len(bindings)) == (own, count)


@pytest.mark.parametrize("text", ["{}", "[1]", '[{"key": "a"', "[" * 100_000])
def test_a_broken_file_is_named_and_left_alone(file, capsys, text):
    file.write_text(text)
    assert cli.main(["keys", "--write"]) == 2 and file.read_text() == text
    assert str(file) in capsys.readouterr().err


@given(
    st.lists(st.sampled_from(["", " ", "\n", '// ] a, "\n', "/* }, \n] */"]), min_size=5, max_size=5),
    st.data(),
)
def test_bindings_are_added_to_any_way_of_writing_the_list(gaps, data):
    body = data.draw(st.sampled_from(["%s", "[%s]", f"[{OWN}%s]", f"[{OWN}%s,]", f"[{OWN},%s{OWN},]"]))
    text = gaps[0] + body % "".join(gaps[1:4]) + gaps[4]
    added = [{"key": "a"}, {"key": "b"}]
    result = keys.with_bindings(text, added)
    assert keys.bindings_in(result) == keys.bindings_in(text) + added
    assert all(gap.strip() in result for gap in gaps)
