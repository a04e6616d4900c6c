import io
import json
import sqlite3
import tarfile
import zipfile

import pytest

from sidecar.toolbox import web
from support.provider import Http

TEN = "".join(f"line {n}\n" for n in range(1, 11))
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


@pytest.mark.parametrize(
    ("selector", "numbers"),
    [(":3", "3"), (":9-", "9 10"), (":2-3", "2 3"), (":4+2", "4 5"), (":9-99,1,1-2", "1 2 … 9 10")],
)
def test_selectors(tools, selector, numbers):
    tools.file("a.txt", TEN)
    rows = tools("read", path=f"a.txt{selector}").splitlines()[1:]
    assert rows == [word if word == "…" else f"{word}:line {word}" for word in numbers.split()]


def test_a_cut_read_says_how_to_go_on(tools):
    tools.file("a.txt", TEN)
    assert tools("read", path="a.txt:1-3,8-", limit=2).endswith("continue with a.txt:3-3,8-")
    tools.file("wide.txt", ("wide " * 100 + "\n") * 1000)
    assert "continue with wide.txt:3" in tools("read", path="wide.txt")


def test_long_lines_are_cut_unless_raw(tools):
    tools.file("a.txt", "word " * 200 + "\nend\n")
    assert "… (+300 characters)\n2:end" in tools("read", path="a.txt")
    assert tools("read", path="a.txt:1:raw") == "word " * 200


def test_a_name_that_exists_is_not_a_selector(tools):
    tools.file("a:2", "hello\nworld\n")
    assert tools("read", path="a:2") == "[a:2#6EB4]\n1:hello\n2:world"


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("a.txt:11", "only 10 lines"),
        ("a.txt:5-2", "selects no line"),
        ("b.txt", "has: .git, a.bin, a.txt"),
        ("a.bin", "binary"),
        ("a\0b", "null"),
        ("bad.zip", "no archive"),
        ("bad.pdf", "as a PDF"),
        ("bad.ipynb", "not a notebook"),
    ],
)
def test_what_cannot_be_read_is_explained(tools, path, message):
    tools.file("a.txt", TEN)
    tools.file("a.bin", b"\0\1")
    for name in ("bad.zip", "bad.pdf", "bad.ipynb"):
        tools.file(name, "%PDF-" * name.endswith("pdf") + "junk")
    assert message in tools.fails("read", path=path)


def test_a_folder_lists_folders_first(tools):
    tools.file("src/a.txt", "12345")
    tools.file("src/z/b.txt")
    assert tools("read", path="src") == "[src/] 2 items\nz/  1 item\na.txt  5 B"


def test_a_pdf(tools):
    from pypdf import PdfWriter
    from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

    def names(**entries):
        return DictionaryObject(
            {NameObject(f"/{k}"): NameObject(v) if isinstance(v, str) else v for k, v in entries.items()}
        )

    writer, drawing, saved = PdfWriter(), DecodedStreamObject(), io.BytesIO()
    drawing.set_data(b"BT /F 12 Tf 20 50 Td (Invoice 42) Tj ET")
    font = names(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")
    page = writer.add_blank_page(200, 100)
    page.update(names(Resources=names(Font=names(F=font))))
    page.replace_contents(drawing)
    writer.add_blank_page()
    writer.write(saved)
    tools.file("a.pdf", saved.getvalue())
    assert tools("read", path="a.pdf:1-3") == "[a.pdf]\n1:--- page 1 ---\n2:Invoice 42\n3:--- page 2 ---"


def test_a_notebook_shows_five_lines_of_output(tools):
    outputs = [{"text": [f"{n}\n" for n in range(8)]}]
    tools.file(
        "a.ipynb", json.dumps({"cells": [{"cell_type": "code", "source": ["f()"], "outputs": outputs}]})
    )
    assert tools("read", path="a.ipynb").endswith("7:out: 4\n8:out: … 3 more")


def test_an_image_is_attached(tools):
    tools.file("a.png", PNG)
    assert tools.attempt("read", path="a.png").picture.data == PNG


def test_a_url(tools, provider):
    page = b"<h1>Caf\xe9</h1><script>hidden()</script><p>Open <a href='/x'>now</a></p>"
    provider.routes["/page"] = lambda _: Http(200, page, {"content-type": "text/html; charset=latin-1"})
    provider.routes["/moved"] = lambda _: Http(302, b"", {"location": "/page"})
    provider.routes["/gone"] = lambda _: Http(410, b"")
    assert tools("read", path=f"{provider.url}/moved").endswith("1:# Café\n2:\n3:Open [now](/x)")
    assert tools("read", path=f"{provider.url}/page:3").endswith("]\n3:Open [now](/x)")
    assert "410" in tools.fails("read", path=f"{provider.url}/gone")


def test_metadata_addresses_are_recognised():
    assert all(map(web.is_metadata_host, ["169.254.0.9", "[::ffff:169.254.0.9]", "fe80::1"]))
    assert not any(map(web.is_metadata_host, ["localhost", "127.0.0.1", "example.com"]))


def test_write(tools):
    assert tools("write", path="a/b.txt", content="hello\nworld\n") == "[a/b.txt#6EB4] created, 2 lines, 12 B"
    (tools.project / "a/b.txt").chmod(0o640)
    assert "overwrote" in tools("write", path="a/b.txt", content="")
    tools("write", path="run", content="#!/bin/sh\n")
    assert (tools.project / "a/b.txt").stat().st_mode & 0o777 == 0o640
    assert (tools.project / "run").stat().st_mode & 0o100
    assert "folder" in tools.fails("write", path="a", content="")
    assert "does not exist" in tools.fails("write", path="no.zip:a", content="")


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_archive_entries(tools, name):
    folder = tools.file("src/one.txt", "one\n").parent
    if name == "a.zip":
        with zipfile.ZipFile(tools.project / name, "w") as archive:
            archive.write(folder / "one.txt", "src/one.txt")
    else:
        with tarfile.open(tools.project / name, "w") as archive:
            archive.add(folder, "./src")
    tools("write", path=f"{name}:two.txt", content="old\n")
    tools("write", path=f"{name}:two.txt", content="a\nb\n")
    assert tools("read", path=name) == f"[{name}] 2 items\nsrc/one.txt  4 B\ntwo.txt  4 B"
    assert tools("read", path=f"{name}:two.txt:2") == f"[{name}:two.txt]\n2:b"
    assert tools("read", path=f"{name}:src/one.txt:raw") == "one"
    assert "no file" in tools.fails("read", path=f"{name}:three.txt")
    for member in ("../x", "/x", "a\\..\\..\\x"):
        assert "relative" in tools.fails("write", path=f"{name}:{member}", content="")


def test_a_compressed_tar_is_read_but_not_written(tools):
    with tarfile.open(tools.project / "a.tar.gz", "w:gz") as archive:
        archive.add(tools.file("one.txt", "one\n"), "one.txt")
    assert tools("read", path="a.tar.gz:one.txt:raw") == "one"
    assert "compressed" in tools.fails("write", path="a.tar.gz:two.txt", content="")


@pytest.fixture
def database(tools):
    connection = sqlite3.connect(tools.project / "a.db")
    connection.executescript(
        "CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT UNIQUE);"
        "INSERT INTO users VALUES (1, 'Ann'), (2, 'Bo')"
    )
    yield lambda: connection.execute("SELECT * FROM users ORDER BY id").fetchall()
    connection.close()


def test_reading_sqlite(tools, database):
    assert tools("read", path="a.db") == "users (2 rows)"
    assert tools("read", path="a.db:users:2") == '{"id": 2, "name": "Bo"}'
    assert tools("read", path="a.db:users?where=name LIKE '%o'&limit=5").endswith(
        'TEXT\n{"id": 2, "name": "Bo"}'
    )
    assert "more rows" in tools("read", path="a.db:users?limit=1")
    assert tools("read", path="a.db?q=SELECT count(*) + 1 AS n FROM users") == '{"n": 3}'
    assert '"name": "id"' in tools("read", path="a.db?q=PRAGMA table_info(users)")
    for query in ("DELETE FROM users", "WITH x AS (SELECT 1) DELETE FROM users", "PRAGMA cache_size = 3"):
        tools.fails("read", path=f"a.db?q={query}")
    assert len(database()) == 2


def test_writing_sqlite_is_all_or_nothing(tools, database):
    tools("write", path="a.db:users", content='[{"name": "Cy"}, {"name": "O\'Di"}]')
    tools("write", path="a.db:users:1", content='{"name": "Anne"}')
    tools("write", path="a.db:users:2", content="")
    assert "UNIQUE" in tools.fails("write", path="a.db:users", content='[{"name": "Ed"}, {"name": "Cy"}]')
    assert "0 rows" in tools.fails("write", path="a.db:users:9", content="")
    assert "JSON" in tools.fails("write", path="a.db:users", content="")
    assert database() == [(1, "Anne"), (3, "Cy"), (4, "O'Di")]


@pytest.mark.parametrize(
    "address",
    [
        ":users?where=id%3E1",
        ":users?where=name%20LIKE%20'B%25'",
        ":users?where=id%20=2",
        ":users?where=name||'%20'='Bo%20'",
        ":users?where=id+1=3",
        "?q=SELECT+*+FROM+users+WHERE+id%3D2",
    ],
)
def test_sql_may_be_url_encoded(tools, database, address):
    rows = [line for line in tools("read", path=f"a.db{address}").splitlines() if line.startswith("{")]
    assert rows == ['{"id": 2, "name": "Bo"}']


def test_reading_sqlite_leaves_no_trace(tools):
    path = tools.project / "data" / "a.db"
    path.parent.mkdir()
    connection = sqlite3.connect(path)
    connection.executescript(
        "PRAGMA auto_vacuum = 2; PRAGMA journal_mode = wal; CREATE TABLE t (a); INSERT INTO t VALUES (1);"
        "CREATE TABLE gone (a); CREATE VIEW broken AS SELECT * FROM gone; DROP TABLE gone"
    )
    connection.close()
    before = path.read_bytes()
    assert "t (1 row)" in tools("read", path="data/a.db")
    for query in ("WITH x AS (SELECT 1) DELETE FROM t", "PRAGMA query_only = 0", "PRAGMA incremental_vacuum"):
        tools.fails("read", path=f"data/a.db?q={query}")
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


def test_text_does_not_replace_a_whole_database_or_archive(tools, database):
    zipfile.ZipFile(tools.project / "a.zip", "w").close()
    assert "a.db:table" in tools.fails("write", path="a.db", content='{"name": "Cy"}')
    assert "a.zip:entry" in tools.fails("write", path="a.zip", content="text")
    assert len(database()) == 2


@pytest.mark.parametrize(("before", "after"), [(0o644, 0o755), (0o600, 0o700)])
def test_a_file_that_becomes_a_script_can_be_run(tools, before, after):
    path = tools.file("run.sh", "draft")
    path.chmod(before)
    tools("write", path="run.sh", content="#!/bin/sh\n")
    assert path.stat().st_mode & 0o777 == after
