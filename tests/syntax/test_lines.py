import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar import syntax
from sidecar.syntax.line import MAX_CHARS


def programs(line):
    return " ".join(command.argv[0] for command in syntax.commands(line) if command.words)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("a && b || c; d & e | f |& g\nh", "a b c d e f g h"),
        ('a "$(b `c`)" <(d) >(e) ${x:-$(f)} $((1 + $(g)))', "c b d e f g a"),
        ("( (a) ); ((b); c); ((x = 1))", "a b c :"),
        ("if a; then b; elif c; then d; else e; fi", "a b c d e"),
        ("while a; do b; done; until c\ndo d\ndone", "a b c d"),
        ("for x in $(a); do b; done; for ((i = 0; i < 2; i++)); do c; done; for y do d; done", "a b c d"),
        ("a $(case $(b) in x | y) c ;; (z) d ;& *) e\nesac)", "b c d e a"),
        ("f() { a; }; function g { b; }; h() (c)", "a b c"),
        ("[[ $(a) < b && x =~ ^(c|d)$ ]] && e", "a test e"),
        ("x=(1 $(a)) y=$(b) c; time ! d", "a b c d"),
        ("a <<X <<'Y' | b\n$(c)\nX\n$(d)\nY\ne", "c a b e"),
        ("a \"$(b <<'X'\nit's (\nX\n)\"", "b a"),
        ("a <<X\nnever closed; b", "a"),
        ("a $(b # it's )\n) c#d # e; f", "b a"),
        ("a if done esac } in; b !(c|d) 2>&1", "a b"),
        ("for x in 1 2; { a; { b; }; }; for ((;;)) { c; }", "a b c"),
        ("if [[ x =~ ^(#|$) ]] then a; fi; f() (( $(b) ))", "test a b :"),
        ("time(a -l); coproc N { b; }", "a b"),
        ("""a "${x//'"'/$(b)}" "${x:-it's}" @(c|+(d)) !($e)""", "b a"),
        ("a **/*.py(.N) *.(b|c) app/(d)/e; x[(1)]=$(f)", "a f"),
        ("", ""),
    ],
)
def test_every_command_is_found(line, expected):
    assert programs(line) == expected


def test_words_lose_their_quotes_and_keep_their_places():
    line = "ż🙂\ud800=1 x\\\ny 'a b'\"c\\\"$d\" $'\\t\\x41' \\;"
    (command,) = syntax.commands(line)
    assert command.argv == ["ż🙂\ud800=1", "xy", 'a bc"$d', "\tA", ";"]
    assert [line[word.start : word.end] for word in command.words[1:3]] == ["x\\\ny", '\'a b\'"c\\"$d"']
    assert [word.is_literal for word in command.words] == [True, True, False, True, True]


def test_a_command_knows_its_place():
    a, b, c, d, e = syntax.commands("{ a | b; } > out 2>&1; A=1 d $(c) < in; e &")
    assert (a.piped_in, a.piped_out, b.piped_in, b.piped_out) == (False, True, True, False)
    assert [redirect.writes_file for redirect in b.redirects] == [True, False]
    assert (c.captured, d.captured, d.deferred, e.deferred) == (True, False, False, True)
    assert (d.assignments[0].text, d.redirects[0].operator) == ("A=1", "<")


def test_wrappers_and_shells_are_seen_through():
    found = syntax.commands_through_shells("timeout -s KILL 5 env A=1 bash -lc 'nice /bin/ls -l; pwd' | wc")
    assert [(command.runs, command.piped_out) for command in found] == [
        (["ls", "-l"], True),
        (["pwd"], True),
        (["wc"], False),
    ]


@pytest.mark.parametrize("line", ["a 'b", 'a "b', "a `b", "a $(b", "a ${b", "a )", "a &&", "if a; fi", "a >"])
def test_invalid_lines_are_refused(line):
    with pytest.raises(syntax.Unreadable):
        syntax.parse(line)


@pytest.mark.parametrize("unit", ["$(", "( ", "{ ", "${a[", '"$(', "a=(", "if ", "case a in a) ", "<(", "a;"])
def test_hostile_nesting_and_length_are_refused(unit):
    with pytest.raises(syntax.Unreadable, match=r"too deeply|more than"):
        syntax.parse(unit * 60_000)


def test_size_limit():
    assert programs("a <<'X'\n" + "b\n" * 400_000 + "X") == "a"
    with pytest.raises(syntax.Unreadable, match="longer"):
        syntax.parse("a" * (MAX_CHARS + 1))


PIECES = """
a x= $a ${a:- } $( ) ( (( )) ` ' " \\ ; ;; & | < << <<a > # { [[ ]] !
if then fi for in do done case esac
"""


@given(st.lists(st.sampled_from([*PIECES.split(), " ", " ", "\n", "\0", "\ud800", "é"]), max_size=20))
def test_any_text_is_parsed_or_refused(pieces):
    line = "".join(pieces)
    try:
        found = syntax.commands(line)
    except syntax.Unreadable:
        return
    assert all(0 <= word.start <= word.end <= len(line) for command in found for word in command.words)


@given(
    st.sampled_from(["printf %s @", "printf %s '@'", 'printf %s "@"', "printf %s $'@'", "cat <<X\n@\nX"]),
    st.text("a '\"\\$`;\n*~!#é(", min_size=1, max_size=8),
)
def test_bash_reads_a_placed_value_back(template, value):
    at = template.index("@")
    line = syntax.place(template, [(at, at + 1, value)])
    printed = subprocess.run(["/bin/bash", "-c", line], capture_output=True, encoding="utf-8").stdout
    assert printed == value + "\n" * template.startswith("cat")


@pytest.mark.parametrize(
    ("line", "value"), [("a # @", "x"), ("a $(b @)", "x"), ("a ${b:-@}", "x"), ("a <<'X'\n@\nX", "x\nX\nb")]
)
def test_a_value_is_not_placed_where_it_could_be_run(line, value):
    with pytest.raises(syntax.Unreadable):
        syntax.place(line, [(line.index("@"), line.index("@") + 1, value)])
