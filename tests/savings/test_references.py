def numbered(text):
    return "\n".join(f"{n}\t{line}" for n, line in enumerate(text.split("\n"), 1))


def test_a_second_read_gives_what_changed_and_the_numbers_of_the_rest(talk, source):
    before, after = source("head", 10), source("tail", 10)
    first = talk.tool("Read", {"file_path": "/src/a.py"}, numbered(before + after))
    second = talk.tool("Read", {"file_path": "/src/a.py"}, numbered(f"{before}import os\n{after}"))
    assert second.text.split("\n")[:-1] == [
        "[lines 1-40 as in a.py above]",
        "41\timport os",
        "42\tdef tail_0(value):",
        "[lines 43-82 as in a.py above, from line 42]",
    ]
    assert second.needs == [first.key]
    assert talk.recalled(second) == second.raw


def test_a_reference_past_a_later_read_of_the_file_says_which_read(talk, source):
    for name in ("old", "new", "old"):
        result = talk.tool("Read", {"file_path": "a.py"}, numbered(source(name, 10)))
    assert result.text.startswith("[lines 1-41 as in read 1 of a.py above]")


def test_the_models_own_writes_are_sources(talk, source):
    written = talk.tool("write", {"path": "a.py", "content": source("one", 10)}, "ok")
    result = talk.shell("cat a.py", source("one", 10))
    assert result.text.startswith("def one_0(value):\n[40 more lines as in your write above]\n")
    assert result.needs == [written.call.id]


def test_what_an_edit_replaced_is_no_source(talk, source):
    talk.tool("Edit", {"file_path": "a.py", "old_string": source("one", 10), "new_string": ""}, "ok")
    assert talk.shell("cat b.py", source("one", 10)).text == source("one", 10)


def test_a_diff_refers_to_the_lines_that_it_adds(talk, source):
    code = source("one", 10).rstrip()
    talk.tool("write", {"path": "a.py", "content": code}, "ok")
    text = talk.shell("git diff", "@@ -0,0 +1,39 @@\n+" + code.replace("\n", "\n+")).text
    assert text.startswith("@@ -0,0 +1,39 @@\n+def one_0(value):\n[38 more +lines as in your write above]\n")


def test_lines_that_differ_in_indentation_or_a_leading_number_are_not_the_same(talk, source):
    talk.shell("cat a.py", source("one", 10))
    indented = source("one", 10).replace("    ", "\t")
    assert talk.shell("cat b.py", indented).text == indented

    def table(start):
        return "".join(f"{start + n}\tthe same long description of row number {n}\n" for n in range(30))

    talk.shell("cat a.tsv", table(1))
    assert talk.shell("cat b.tsv", table(500)).text == table(500)


def test_a_repeated_log_shows_its_errors_and_totals_again(talk, log):
    output = log(30) + "error: it is still broken\n" + log(30, "other") + "1 failed"
    talk.shell("make", output)
    text = talk.shell("make", output).text
    assert "as in `make` above" in text
    assert "\nerror: it is still broken\n" in text
    assert "\n1 failed\n" in text


def test_nothing_refers_to_lines_that_were_cut(talk, log):
    talk.shell("make", log(2000))
    middle = "\n".join(log(2000).split("\n")[900:960])
    assert talk.shell("cat part.log", middle).text == middle


def test_nothing_refers_to_turns_that_were_rewound(talk, source):
    talk.shell("cat a.py", source("one", 10))
    talk.shell("true")
    del talk.request.turns[1:]
    assert talk.shell("cat a.py", source("one", 10)).text == source("one", 10)


def test_while_edits_keep_failing_the_file_is_shown_whole(talk, source):
    code = source("one", 30)
    talk.shell("cat a.py", code)
    edit = {"path": "a.py", "oldText": "x", "newText": "y"}
    for _ in range(2):
        talk.tool("edit", edit, "No match.", is_error=True)
    assert talk.shell("cat a.py", code).text == code
    talk.tool("edit", edit, "Done.")
    assert "as in a.py above" in talk.shell("cat a.py", code).text
