"""Documents that are not plain text: PDF, notebooks, HTML and images."""

import io
import logging
import re
from pathlib import Path

import msgspec

from sidecar.toolbox.base import Picture, ToolError
from sidecar.toolbox.files.rows import GAP
from sidecar.toolbox.files.text import read_bytes, split

MAX_PDF_PAGES = 2_000
OUTPUT_LINES = 5
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a.{0,6}\x00",
    "image/webp": rb"RIFF.{4}WEBP",
}


def picture_of(data: bytes) -> Picture | None:
    kinds = (kind for kind, signature in _SIGNATURES.items() if re.match(signature, data, re.DOTALL))
    return next((Picture(data, kind) for kind in kinds), None)


def load_picture(path: Path, limit: int) -> Picture:
    picture = picture_of(read_bytes(path, limit))
    if picture is None:
        raise ToolError(f"{path.name} is not a PNG, JPEG, GIF or WebP image")
    return picture


def pdf_text(data: bytes, name: str) -> str:
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # it would print each repair that it makes
    try:
        pages = pypdf.PdfReader(io.BytesIO(data)).pages
        if len(pages) > MAX_PDF_PAGES:
            raise ValueError(f"it has more than {MAX_PDF_PAGES:,} pages")
        texts = [page.extract_text(extraction_mode="layout") if "/Contents" in page else "" for page in pages]
    except Exception as error:  # a damaged PDF raises errors of every kind
        raise ToolError(f"cannot read {name} as a PDF: {error}") from error
    return "\n".join(
        f"--- page {number} ---\n{text.rstrip() or '(no text; it may be a scan)'}"
        for number, text in enumerate(texts, 1)
    )


def html_text(html: str) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    soup = BeautifulSoup(html, "html.parser")
    for element in soup(["script", "style", "noscript", "template", "svg"]):
        element.decompose()
    converter = MarkdownConverter(heading_style="ATX", escape_underscores=False, escape_asterisks=False)
    try:
        return str(converter.convert_soup(soup)).strip()
    except RecursionError:  # tags that are never closed nest without end
        return soup.get_text("\n", strip=True)


class _CellOutput(msgspec.Struct):
    text: str | list[str] = ""
    data: dict[str, object] = {}
    ename: str = ""
    evalue: str = ""


class _Cell(msgspec.Struct):
    cell_type: str
    source: str | list[str] = ""
    outputs: list[_CellOutput] = []


class _Notebook(msgspec.Struct):
    cells: list[_Cell]


def notebook_text(source: str, name: str) -> str:
    try:
        cells = msgspec.json.decode(source, type=_Notebook).cells
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ToolError(f"{name} is not a notebook ({error}); read it as {name}:raw") from error
    lines = []
    for number, cell in enumerate(cells, 1):
        lines += [f"--- cell {number} ({cell.cell_type}) ---", *split("".join(cell.source))]
        printed = [line for output in cell.outputs for line in split(_printed(output))]
        lines += [f"out: {line}" for line in printed[:OUTPUT_LINES]]
        if len(printed) > OUTPUT_LINES:
            lines.append(f"out: {GAP} {len(printed) - OUTPUT_LINES} more")
    return "\n".join(lines)


def _printed(output: _CellOutput) -> str:
    if output.ename:
        return f"{output.ename}: {output.evalue}"
    text = output.text or output.data.get("text/plain") or " ".join(f"<{kind}>" for kind in output.data)
    return "".join(map(str, text)) if isinstance(text, list) else str(text)
