from collections import Counter
from typing import Annotated

from msgspec import Meta

from sidecar.toolbox.base import Arguments, ToolError
from sidecar.toolbox.files import commit, rows
from sidecar.toolbox.hashline import patch
from sidecar.toolbox.hashline.plan import Plan, plan
from sidecar.toolbox.hashline.registers import Registers
from sidecar.toolbox.workspace import Workspace

CONTEXT = 2
LONG_RUN = 6
MAX_ROWS = 80


class Args(Arguments):
    """Edit files by line number. Start each file with the `[path#TAG]` from your latest read, search or edit;
    all numbers refer to that version. Every file is changed, or none.
    `PUT 4.=6:` replaces lines 4-6, `PUT 4:` one line, `PUT 4*:` the whole block that starts at 4.
    `PUT <4:` and `PUT >4:` insert before and after, `PUT >4*:` after the block, `PUT >$:` at the end.
    The new lines follow, each as `+text` (`+` alone is an empty line). Never repeat old or context lines.
    `CUT 4.=6` or `CUT 4*` deletes; `CUT 4.=6 @a`, then `PUT >9 @a` (no colon) moves, also between files.
    `REM` deletes the file; `MV new/path` renames it. Example:
    [src/a.py#1F2E]
    PUT 3.=4:
    +    return total"""

    input: Annotated[str, Meta(description="the patch")]
    path: Annotated[str, Meta(description="only a label")] = ""


def run(workspace: Workspace, args: Args) -> str:
    sections = patch.parse(args.input)
    registers = Registers(workspace)
    with commit.turn():
        plans = [plan(workspace, section, registers) for section in sections]
        changes = [change for planned in plans for change in planned.changes]
        path, times = Counter(change.path for change in changes).most_common(1)[0]
        if times > 1:
            raise ToolError(f"{workspace.shown(path)} is named twice; give each file one section")
        registers.check_none_is_lost()
        commit.commit(changes)
    warnings = [*(warning for planned in plans for warning in planned.warnings), *registers.save()]
    replies = [line for planned in plans for line in _reply(workspace, planned)]
    return "\n".join([*replies, *(f"warning: {warning}" for warning in warnings)])


def _reply(workspace: Workspace, planned: Plan) -> list[str]:
    source, target = planned.changes[0], planned.changes[-1]
    if planned.result is None:
        return [f"[{workspace.shown(source.path)}] deleted"]
    header = workspace.header(target.path, planned.result)
    if target.before == target.after:
        return [f"{header} unchanged: the patch makes no change"]
    moved = [f"moved from {workspace.shown(source.path)}"] if source is not target else []
    numbers = sorted(
        {n for added in planned.added for n in _worth_showing(added) if 0 < n <= len(planned.result.lines)}
    )
    shown = rows.numbered(workspace, planned.result, numbers[:MAX_ROWS])
    return [f"{header} updated", *planned.notes, *moved, *shown, *[rows.GAP] * (len(numbers) > MAX_ROWS)]


def _worth_showing(added: range) -> list[int]:
    inside = [*added[:2], *added[-2:]] if len(added) > LONG_RUN else added
    return [*range(added.start - CONTEXT, added.start), *inside, *range(added.stop, added.stop + CONTEXT)]
