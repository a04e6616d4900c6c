from hypothesis import given
from hypothesis import strategies as st

from sidecar.launch.terminal.screen import Screen

PIECES = [
    b"\x1b[?1049h",
    b"\x1b[?1049l",
    b"\x1b[?1000;1006h",
    b"\x1b[?2004h",
    b"\x1b[?25l",
    b"\x1b[>1u",
    b"\x1b[<u",
    b"\x1b[>4;2m",
    b"\x1b[2;9r",
    b"\x1b]0;one\x07",
    b"\x1b]2;two\x1b\\",
    b"\x1b[31m",
    "żółć".encode(),
    b"\x1b7",
]


def shown(*chunks):
    screen = Screen(lambda title: f"<{title}>".encode())
    return b"".join(map(screen.feed, chunks)), screen.open_dialog(), screen.close_dialog(), screen.finish()


@given(st.lists(st.sampled_from(PIECES)).map(b"".join), st.integers(1, 9))
def test_any_split_of_the_output_gives_the_same(output, size):
    assert shown(*(output[at : at + size] for at in range(0, len(output), size))) == shown(output)


@given(st.lists(st.binary(max_size=5) | st.sampled_from([b"\x1b", b"\x1b]", b"\x1b[", b"\x1bP"])))
def test_no_byte_is_lost(chunks):
    screen = Screen()
    assert (b"".join(map(screen.feed, chunks)) + screen.finish()).startswith(b"".join(chunks))


def test_titles_are_replaced():
    assert shown(b"a\x1b]0;one\x07b\x1b]2;two\x1b\\")[0] == b"a<one>b<two>"


def test_a_dialog_puts_keyboard_and_mouse_aside_and_gives_them_back():
    _, opening, closing, _ = shown(b"\x1b[>1u\x1b[>4;2m\x1b[?1000h")
    assert all(part in opening for part in (b"?1049h\x1b[>0u", b"[>4m", b"?1000l"))
    assert all(part in closing for part in (b"[<u", b"[>4;2m", b"?1049l", b"?1000h", b"?2004l", b"?25h"))


def test_an_agent_on_the_alternate_screen_stays_there():
    _, opening, closing, ending = shown(b"\x1b[?1049h")
    assert b"1049" not in opening + closing
    assert ending == b"\x1b[?1049l"


def test_an_agent_that_tidied_up_leaves_nothing_to_undo():
    assert (
        shown(b"\x1b[?2004h\x1b[>1u\x1b[>4;2m\x1b[?25l", b"\x1b[?2004l\x1b[<u\x1b[>4;0m\x1b[?25h")[3] == b""
    )


def test_nothing_is_put_inside_a_character_or_a_long_sequence():
    screen = Screen()
    for chunk, can_interject in [
        (b"\xc5", False),
        (b"\xbc", True),
        (b"\x1b_G" + b"A" * 5000, False),
        (b"AA", False),
        (b"\x1b\\", True),
    ]:
        screen.feed(chunk)
        assert screen.can_interject == can_interject
