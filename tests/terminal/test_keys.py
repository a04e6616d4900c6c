import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.launch.terminal.keys import Decoder, Key


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("\x1c", "ctrl-\\"),
        ("\x1b[92;5u", "ctrl-\\"),
        ("\x1b[92;133u", "ctrl-\\"),  # with Num Lock
        ("\x1b[92:124;5:1u", "ctrl-\\"),
        ("\x1b[27;5;92~", "ctrl-\\"),
        ("\x1b[92;6u", "ctrl-shift-\\"),
        ("\x1b[92;13u", "ctrl-super-\\"),
        ("\x03", "ctrl-c"),
        ("\x1bs", "alt-s"),
        ("\x1b[115;3u", "alt-s"),
        ("\x1bOQ", "f2"),
        ("\x1bOR", "f3"),
        ("\x1b[24~", "f12"),
        ("\x1bOA", "up"),
        ("\x1b[1;1:1B", "down"),
        ("\r", "enter"),
        ("\x1b[13u", "enter"),
        ("\x1b", "escape"),
        ("ż", "ż"),
    ],
)
def test_names(typed, name):
    assert Decoder().feed(typed.encode()) == [Key(name)]


@pytest.mark.parametrize(
    "report",
    [
        "\x1b[I",
        "\x1b[12;1R",
        "\x1b[?62;4c",
        "\x1b[?1u",
        "\x1b[<35;1;1M",
        "\x1b[M 11",
        "\x1b]11;rgb:0/0/0\x1b\\",
        "\x1b[92;5:3u",
        "\x1b[57442;5u",
    ],
)
def test_what_nobody_pressed_is_no_key(report):
    assert Decoder().feed(report.encode()) == []


@given(st.text("y\r\x1c\x1b[20ż", max_size=20), st.integers(0, 40))
def test_a_paste_is_never_keys_wherever_it_is_cut(text, cut):
    data, decoder = f"\x1b[200~{text}\x1b[201~x".encode(), Decoder()
    *pasted, last = decoder.feed(data[: cut + 2]) + decoder.feed(data[cut + 2 :])
    assert all(key.is_pasted for key in pasted)
    assert ("".join(key.text for key in pasted), last) == (text, Key("x"))


@given(
    st.lists(st.binary(max_size=4) | st.sampled_from([b"\x1b", b"\x1b[", b"9999999", b";", b"u", b"~", b":"]))
)
def test_any_bytes_can_be_decoded(pieces):
    assert all(key.name or key.is_pasted for key in Decoder().feed(b"".join(pieces)))
