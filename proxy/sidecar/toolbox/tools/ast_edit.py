import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from sidecar.display import counted
from sidecar.toolbox.base import Arguments, ToolError
from sidecar.toolbox.files import commit, rows, scopes, text
from sidecar.toolbox.files.structure import METAVARIABLE, Hit, Survey
from sidecar.toolbox.workspace import Workspace

if TYPE_CHECKING:
    from ast_grep_py import SgNode

MAX_FILES = 50
PREVIEW_LINES = 60
type _Hunk = tuple[range, range]  # one replacement's line numbers, before and after


class Rule(Arguments):
    pat: Annotated[str, Meta(min_length=1)]
    out: Annotated[str, Meta(description="may use the pattern's $X and $$$X; empty deletes")]


class Args(Arguments):
    """Rewrite code by syntax, with ast_grep patterns. It shows a diff; apply=true then writes."""

    ops: Annotated[list[Rule], Meta(min_length=1, max_length=100)]
    paths: Annotated[list[str], Meta(min_length=1, description="files, folders or globs")]
    apply: bool = False


@dataclass(frozen=True, slots=True)
class _Rewrite:
    hit: Hit
    result: text.Text
    hunks: list[_Hunk]
    nested: int  # matches inside another match, which are left for the next call


def run(workspace: Workspace, args: Args) -> str:
    survey = Survey(workspace, [rule.pat for rule in args.ops])
    rewrites = []
    for hit in survey.hits(scopes.parse(workspace, args.paths)):
        if (rewrite := _rewrite(hit, args.ops)).result.lines != hit.content.lines:
            rewrites.append(rewrite)
        if len(rewrites) > MAX_FILES:
            raise ToolError(f"more than {MAX_FILES} files would change; name fewer")
    if not rewrites:
        return "\n".join(["No matches that would change.", *survey.remarks()])
    made = sum(len(rewrite.hunks) for rewrite in rewrites)
    total = f"{counted(made, 'replacement')} in {counted(len(rewrites), 'file')}"
    if args.apply:
        _write(workspace, rewrites)
        lines = [f"{workspace.header(rewrite.hit.path, rewrite.result)} updated" for rewrite in rewrites]
        lines.append(f"Applied {total}.")
    else:
        lines = [line for rewrite in rewrites for line in _preview(workspace, rewrite)]
        lines.append(f"Preview of {total}; nothing is written until apply=true.")
    if nested := sum(rewrite.nested for rewrite in rewrites):
        lines.append(f"{counted(nested, 'match')} inside another match stayed as it was; run again for those")
    return "\n".join([*lines, *survey.remarks()])


def _rewrite(hit: Hit, rules: list[Rule]) -> _Rewrite:
    source = hit.content.source
    found = [(node, rule) for rule, nodes in zip(rules, hit.nodes, strict=True) for node in nodes]
    found.sort(key=lambda pair: (pair[0].range().start.index, -pair[0].range().end.index))
    pieces: list[str] = []
    hunks: list[_Hunk] = []
    done = shift = 0
    for node, rule in found:
        start, end = node.range().start, node.range().end
        if start.index >= done:
            indent = re.split(r"[^ \t]", hit.content.lines[start.line], maxsplit=1)[0]
            lines = hit.content.fitted(rule.out.split("\n"), hit.path.name)
            template = f"\n{indent}".join(lines).removesuffix("\r")
            pieces += [source[done : start.index], _filled(template, rule, node, source)]
            done = end.index - source.endswith("\r", 0, end.index)
            old = range(start.line + 1, end.line + 2)
            new = range(old.start + shift, old.start + shift + pieces[-1].count("\n") + 1)
            hunks.append((old, new))
            shift = new.stop - old.stop
    result = hit.content.with_lines("".join([*pieces, source[done:]]).split("\n"))
    return _Rewrite(hit, result, hunks, len(found) - len(hunks))


def _filled(template: str, rule: Rule, node: "SgNode", source: str) -> str:
    bound = {name for _, name in METAVARIABLE.findall(rule.pat) if not name.startswith("_")}

    def captured(variable: re.Match[str]) -> str:
        if variable[2] not in bound:
            raise ToolError(f"`out` uses {variable[0]}, which `pat` does not capture")
        one = node.get_match(variable[2])
        nodes = [one] if one else node.get_multiple_matches(variable[2])
        return source[nodes[0].range().start.index : nodes[-1].range().end.index] if nodes else ""

    return METAVARIABLE.sub(captured, template)


def _write(workspace: Workspace, rewrites: list[_Rewrite]) -> None:
    with commit.turn():
        changes = []
        for rewrite in rewrites:
            file = commit.existing(workspace.writable(str(rewrite.hit.path)))
            changes.append(replace(file, before=rewrite.hit.data, after=rewrite.result.encode()))
        commit.commit(changes)


def _preview(workspace: Workspace, rewrite: _Rewrite) -> list[str]:
    hunks: list[_Hunk] = []
    for old, new in rewrite.hunks:
        if hunks and old.start in hunks[-1][0]:  # two matches on one line
            last_old, last_new = hunks.pop()
            old, new = range(last_old.start, old.stop), range(last_new.start, new.stop)
        hunks.append((old, new))
    lines = []
    for old, new in hunks:
        lines += [f"-{row}" for row in rows.numbered(workspace, rewrite.hit.content, old)]
        lines += [f"+{row}" for row in rows.numbered(workspace, rewrite.result, new)]
    rest = [f"{rows.GAP} {len(lines) - PREVIEW_LINES} more"] if len(lines) > PREVIEW_LINES else []
    return [f"[{workspace.shown(rewrite.hit.path)}]", *lines[:PREVIEW_LINES], *rest]
