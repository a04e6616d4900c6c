"""What kind of output one shell command gives."""

from sidecar import syntax
from sidecar.features.shrink.rules import Kind, rules

# Of the commands in one line, the kind that may be cut least speaks for all.
BY_CAUTION: tuple[Kind, ...] = ("read", "diff", "report", "passages", "output", "search", "log")
_TAKES_SCRIPT = ("sed", "awk", "jq", "yq")
_VALUED = {
    "git": ("-C", "-c"),
    "head": ("-n", "-c"),
    "tail": ("-n", "-c"),
    "awk": ("-F", "-v"),
    "cut": ("-d", "-f", "-c"),
    "nl": ("-b", "-s", "-w", "-v"),
}
CONTEXT_OPTIONS = ("-A", "-B", "-C", "--context", "--after-context", "--before-context")
_EVERY_LINE = ("", "^", "$", ".", ".*")
_RUNS_OTHERS = ("find", "fd", "xargs", "ssh", "docker", "podman", "kubectl")


def kind_of_command(command: syntax.Command, argv: list[str]) -> Kind | None:
    """None for a command that adds next to nothing to the output."""
    if not argv or any(each.writes_file and each.fd in ("", "1") for each in command.redirects):
        return None
    role = next(
        (role for name in _names(argv) for role, names in rules().programs.items() if name in names), None
    )
    if command.argv[:2] == ["rtk", "read"] or _prints_files(argv):
        return "read"
    if any(each.operator == "<" for each in command.redirects) and role in ("read", "quiet"):
        return "read"
    if role == "quiet" or (command.piped_in and role in ("read", "search")):
        return None
    given = syntax.split(argv[1:], _VALUED.get(argv[0], ()))
    if "--help" in argv:
        return "report"
    if role == "read":
        if argv[0] == "sed" and given.has("-i", "--in-place"):
            return None
        files = [name for name in given.operands[argv[0] in _TAKES_SCRIPT :] if not name.startswith("/dev/")]
        return "read" if files else "output"
    if role == "search":
        return _kind_of_search(argv)
    if role == "diff" and "show" in argv[:4] and any(":" in word for word in given.operands):
        return "read"
    if role is None and argv[0] == "git" and given.has("-p", "--patch"):
        return "diff"
    return next((kind for kind in BY_CAUTION if kind == role), "output")


def commits(argv: list[str]) -> bool:
    return "git commit" in _names(argv)


def _names(argv: list[str]) -> list[str]:
    """The program with its subcommands, longest first: `git stash show`, `git stash`, `git`."""
    words = argv
    if argv[:1] == ["git"]:
        words = ["git", *syntax.split(argv[1:], _VALUED["git"], mixed=False).operands]
    return [" ".join(words[:count]) for count in range(min(len(words), 3), 0, -1)]


def _prints_files(argv: list[str]) -> bool:
    """As `find -exec cat`, `xargs cat` and `ssh host 'cat a'` do."""
    readers = rules().programs["read"]
    return argv[0] in _RUNS_OTHERS and any(word.partition(" ")[0] in readers for word in argv[1:])


def _kind_of_search(argv: list[str]) -> Kind:
    if argv[0] not in ("grep", "rg") or "--files" in argv:
        return "search"
    given = syntax.split(argv[1:], CONTEXT_OPTIONS)
    if any(word in _EVERY_LINE for word in given.operands[:1]):
        return "read"
    if given.has("-v", "--invert-match") or any(map(is_wide, given.values(*CONTEXT_OPTIONS))):
        return "passages"
    return "search"


def is_wide(context: object) -> bool:
    count = str(context)
    return count.isdecimal() and float(count) >= rules().reading_context


def numbers_lines(argv: list[str]) -> bool:
    return argv[0] == "nl" or (argv[0] == "cat" and syntax.split(argv[1:]).has("-n"))
