"""What a shell line would publish: by a commit, a push, an upload, a post or a package.

The line has not run yet, so what its earlier commands would stage, ignore or copy is followed on paper.
"""

import glob
import os
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from sidecar import actions, jsonio, syntax
from sidecar.conversation import Call
from sidecar.features.secrets import destinations
from sidecar.features.secrets.destinations import Risk
from sidecar.redaction import Redaction, Redactor, finders
from sidecar.redaction.sources import located, with_folders
from sidecar.settings import Settings
from sidecar.workspace.git import GitError, Repository

MAX_FILE_BYTES = 4 << 20  # that are searched of one file
MAX_BYTES = 256 << 20
MAX_COMMITS = 1000  # that another remote has already
MAX_RISKS = 5
_WORTH_READING = re.compile(
    r"\b(?:commit|push|publish|upload|gh|glab|curl|wget|scp|rsync|aws|gsutil|gcloud|rclone)\b"
)
_GIT_VALUED = ("-C", "-c", "--git-dir", "--work-tree")
_COMMIT_VALUED = ("-m", "--message", "-F", "--file", "-C", "-c", "--author", "--date", "--fixup", "--trailer")
_POSTS = ("create", "new", "edit", "comment", "note", "review", "upload", "merge", "close", "update")
_COPIERS = {  # with their options that take a value
    "scp": "-i -P -o -F -J",
    "rsync": "-e --exclude --include",
    "aws": "--exclude --include --profile",
    "gsutil": "",
    "gcloud": "",
    "rclone": "--exclude --config",
}
_PATCH = ("-U0", "--text", "--no-renames", "--src-prefix=a/", "--dst-prefix=b/")
_HEADER = re.compile(rb'(?m)^(?:diff --git "?a/.* "?b/(.*?)"?|\0(\w+))$')
_ARCHIVES = (".tgz", ".tar.gz", ".tar", ".crate", ".whl", ".zip", ".jar", ".nupkg", ".vsix")
_UNSTAGE = "Take the value out of that file, or leave the file out and have git ignore it."
_REWRITE = (
    "Take the value out of the commits that hold it first: a later commit that deletes it is not enough."
)
_LEAVE_OUT = "Leave that value out of what is sent."

type Cargo = Iterator[tuple[str, bytes]]  # texts, each with the name by which the person knows it


def may_publish(call: Call) -> bool:
    return any(_WORTH_READING.search(command.text) for command in actions.action_of(call).commands)


@dataclass
class _Staging:
    """What the line has done to one repository so far. Paths are from its root."""

    added: set[str] = field(default_factory=set)  # the files that would be taken from the disk
    dropped: list[str] = field(default_factory=list)  # taken out of the index
    base: str = "HEAD"
    is_committed: bool = False


@dataclass
class Publication:
    """Of one call. It blocks."""

    redaction: Redaction
    settings: Settings
    risks: dict[Risk, None] = field(default_factory=dict)
    _stagings: dict[Path, _Staging] = field(default_factory=dict)
    _ignores: list[str] = field(default_factory=list)  # patterns that the line adds to a .gitignore
    _copies: dict[Path, list[Path]] = field(default_factory=dict)  # files that it fills, and from which
    _texts: dict[Path, bytes] = field(default_factory=dict)  # and with which words of its own
    _removed: list[Path] = field(default_factory=list)
    _left: int = MAX_BYTES

    def judge(self, call: Call, folder: Path) -> list[Risk]:
        home = self.redaction.sources.home
        for line in actions.action_of(call).commands:
            try:
                found = syntax.commands_through_shells(line.text)
            except syntax.Unreadable:
                continue  # the guard has its say on what cannot be read
            fed: list[Path] = []  # the files whose text a pipe or a substitution hands on
            for command, here in with_folders(found, located(line.folder or ".", folder, home), home):
                try:
                    self._follow(command, here or folder, fed)
                except GitError as error:
                    self._flag(f"what it would publish could not be checked for secrets: {error}", "")
                is_feeding = command.captured or command.piped_out
                fed = fed + self._read_by(command, here or folder) if is_feeding else []
        return list(self.risks)[:MAX_RISKS]

    def _follow(self, command: syntax.Command, folder: Path, fed: list[Path]) -> None:
        program, *arguments = command.runs or [""]
        self._note_changes(command, folder, fed)
        if program == "git":
            self._git(command, folder)
        elif program in ("gh", "glab"):
            if arguments[:1] == ["api"] or (
                arguments[1:2] and arguments[1] in _POSTS and arguments[0] != "secret"
            ):
                named = self._paths(
                    (re.sub(r"^--[\w-]+=|^\w+=@|#.*", "", word) for word in arguments[1:]), folder
                )
                files = [path for path in (*named, *fed, *self._stdin(command, folder)) if not path.is_dir()]
                self._search(f"{program} {arguments[0]}", self._said(command), _LEAVE_OUT)
                self._search(f"{program} {arguments[0]}", self._files(files, folder), _LEAVE_OUT)
            if "--push" in arguments and (repository := Repository.around(folder)):
                self._push(repository, syntax.split([]))
        elif program in _COPIERS:
            self._copy(program, arguments, folder)
        elif {"publish", "upload", "push"} & {*arguments[:3]} and not {"--dry-run", "--help"} & {*arguments}:
            self._search("the package", self._package(program, arguments, folder), _LEAVE_OUT)
        elif (found := destinations.client_of(command.runs)) and found[0].uploads:
            client, given = found
            if not all(map(destinations.is_loopback, destinations.hosts_of(client, given, []))):
                values = given.values(*client.uploads.split())
                named = self._paths((re.split("[@<]", each.partition(";")[0])[-1] for each in values), folder)
                is_piped = any(re.search(r"(?:^|[@<])-$|^\$\((?:cat|<)[^|]*\)$", each) for each in values)
                handed = [*fed, *self._stdin(command, folder)] * is_piped
                self._search("the upload", self._files([*named, *handed], folder), _LEAVE_OUT)

    # What earlier commands of the line do to files.

    def _note_changes(self, command: syntax.Command, folder: Path, fed: list[Path]) -> None:
        program, *arguments = command.runs or [""]
        operands = syntax.split(arguments).operands
        targets = self._paths((each.target.text for each in command.redirects if each.writes_file), folder)
        if program == "rm":
            self._removed += self._paths(operands, folder)
        elif program in ("cp", "mv") and len(paths := self._paths(operands, folder)) > 1:
            for source in paths[:-1]:
                self._copies[paths[-1] / source.name if paths[-1].is_dir() else paths[-1]] = [source]
            self._removed += paths[:-1] * (program == "mv")
        elif program in ("tar", "zip") and (paths := self._paths(operands, folder)):
            archives = [path for path in paths if path.name.endswith(_ARCHIVES)]
            is_whole = not any(word.startswith(("--exclude", "-x")) for word in arguments)
            self._copies |= {each: [path for path in paths if path != each] for each in archives[:is_whole]}
        for target in targets:
            if target.name == ".gitignore":
                texts = [
                    *operands,
                    *(each.target.text for each in command.redirects if "<<" in each.operator),
                ]
                self._ignores += re.split(r"\n|\\n", "\n".join(texts))
            elif program in ("cat", "echo", "printf"):
                self._copies[target] = [*self._copies.get(target, []), *fed, *self._read_by(command, folder)]
                self._texts[target] = self._texts.get(target, b"") + next(self._said(command))[1]

    def _read_by(self, command: syntax.Command, folder: Path) -> list[Path]:
        is_cat = command.runs[:1] in (["cat"], [])
        return [*self._paths(command.runs[1:], folder), *self._stdin(command, folder)] if is_cat else []

    def _stdin(self, command: syntax.Command, folder: Path) -> list[Path]:
        return self._paths((each.target.text for each in command.redirects if each.operator == "<"), folder)

    def _paths(self, names: Iterable[str], folder: Path) -> list[Path]:
        found = []
        for name in (name for name in names if 0 < len(name) < 1024 and not re.search(r"[\n\0]|^-", name)):
            path = str(located(name, folder, self.redaction.sources.home))
            matches = glob.glob(path) if re.search(r"[*?]", name) else []  # noqa: PTH207
            found += [Path(os.path.normpath(each)) for each in matches or [path]]
        return found

    # Git.

    def _git(self, command: syntax.Command, folder: Path) -> None:
        outer = syntax.split(command.runs[1:], _GIT_VALUED, mixed=False)
        for name in outer.values("-C"):
            folder = located(name, folder, self.redaction.sources.home) or folder
        verb, *rest = outer.operands or [""]
        given = syntax.split(rest, _COMMIT_VALUED if verb in ("commit", "tag") else ("-o", "--push-option"))
        folder = Path(os.path.realpath(folder))
        fresh = next((root for root in self._stagings if folder.is_relative_to(root)), None)
        repository = Repository.around(folder) or (fresh and Repository(fresh))
        if verb == "init" and not given.operands and not (folder / ".git").exists():
            self._stagings[folder] = _Staging()
        if not repository or given.has("--dry-run", "--help") or (verb != "commit" and given.has("-n")):
            return
        staging = self._stagings.setdefault(repository.root, _Staging())
        inside = [
            path for path in self._paths(given.operands, folder) if path.is_relative_to(repository.root)
        ]
        names = [path.relative_to(repository.root).as_posix() for path in inside]
        if any(re.search(r"[$`*?]|^:", each) for each in given.operands) and verb in ("add", "stage"):
            names = [name for name in names if os.path.lexists(repository.root / name)] or ["."]
        if verb in ("add", "stage"):
            is_forced = given.has("-f", "--force")
            staging.added |= self._changed(
                repository, names, not given.has("-u", "--update"), is_forced=is_forced
            )
        elif verb in ("rm", "reset") or (verb == "restore" and given.has("--staged", "-S")):
            commits = [
                each for each in given.operands[:1] if re.fullmatch(r"(?:HEAD|@)[~^]\d*|origin/\S+", each)
            ]
            staging.base = commits[0] if commits and verb == "reset" else staging.base
            if not given.has("--soft"):
                dropped = names[len(commits) + (given.operands[:1] == ["HEAD"]) :] or ["."]
                staging.dropped += dropped
                staging.added = {name for name in staging.added if not _is_under(name, dropped)}
        elif verb == "commit":
            if given.has("-a", "--all") or names:
                staging.added |= self._changed(repository, names, False, is_forced=False)
            if given.has("--amend") and not staging.is_committed:
                staging.base += "^"
            staging.is_committed = True
            messages = self._files(self._paths(given.values("-F", "--file"), folder), folder)
            self._search("the commit", [*self._said(command, "its message"), *messages], _LEAVE_OUT)
            self._search(
                "the commit", self._staged(repository, staging), _UNSTAGE, partial(_is_old, repository)
            )
        elif verb == "push" and not given.has("-d", "--delete"):
            self._push(repository, given)

    def _changed(
        self, repository: Repository, names: list[str], with_new: bool, *, is_forced: bool
    ) -> set[str]:
        root, dropped = repository.root, self._stagings[repository.root].dropped
        is_forced |= root / ".gitignore" in self._removed
        ignores = (
            [] if is_forced else ["--exclude-standard", *(f"--exclude={each}" for each in self._ignores)]
        )
        new = (
            set(_listed(repository, *["--others"] * with_new, *ignores, "--", *names)) if with_new else set()
        )
        changed = set(_listed(repository, "--modified", "--", *names)) if (root / ".git").exists() else set()
        if dropped and with_new:  # what was taken out of the index comes back, unless it is ignored by then
            ignored = set(_listed(repository, "--cached", "--ignored", *ignores)) if ignores else set()
            new |= {name for name in repository.tracked(*names) if _is_under(name, dropped)} - ignored
        made = {path.relative_to(root).as_posix() for path in self._copies if path.is_relative_to(root)}
        made = {name for name in made if _is_under(name, names or ["."])}
        if made and not is_forced and (root / ".git").exists():
            made -= repository.ignored(made) | {*self._ignores}
        return new | made | {name for name in changed if not _is_under(name, dropped)}

    def _staged(self, repository: Repository, staging: _Staging) -> Cargo:
        root = repository.root
        if (root / ".git").exists():
            base = [staging.base] if staging.base != "HEAD" and _exists(repository, staging.base) else []
            for name, text in _added_lines(repository.ask("diff", "--cached", *_PATCH, *base, "--")):
                if name not in staging.added and not _is_under(name, staging.dropped):
                    yield name, text
        # A file is taken whole: what HEAD already has of it is ruled out only if something is found.
        files = [root / name for name in sorted(staging.added) if not (root / name).is_symlink()]
        yield from self._files([path for path in files if not path.is_dir()], root)

    def _push(self, repository: Repository, given: syntax.Arguments) -> None:
        if not (repository.root / ".git").exists():
            return
        staging = self._stagings.get(repository.root, _Staging())
        sources = [each.lstrip("+").partition(":")[0] for each in given.operands[1:]] or ["HEAD"]
        current = (
            repository.ask("rev-parse", "--abbrev-ref", "HEAD", allow=(0, 128))
            .decode(errors="replace")
            .strip()
        )
        # A branch that does not exist yet is one that this line makes, from here.
        tips = [each if each != current and _exists(repository, each) else "HEAD" for each in sources if each]
        tips = [tip for each in tips if _exists(repository, tip := staging.base if each == "HEAD" else each)]
        tips += ["--branches"] * given.has("--all", "--mirror", "--branches") + ["--tags"] * given.has(
            "--tags", "--mirror"
        )
        if tips:
            slow = Repository(repository.root, seconds=30)
            options = ["-p", *_PATCH, "--format=%x00%h%n%B"]
            log = slow.ask("log", *options, *tips, "--not", "--remotes", "--")
            self._search("the push", _added_lines(log), _REWRITE, partial(_is_pushed, repository, ""))
            remote = given.operands[0] if given.operands else ""
            if remote and {*_tips(repository, "")} - {*_tips(repository, remote)}:
                # What another remote has may be a whole public history, so shapes alone do not count.
                log = slow.ask(
                    "log", *options, f"-{MAX_COMMITS}", *tips, "--not", f"--remotes={remote}", "--"
                )
                is_old = partial(_is_pushed, repository, remote)
                self._search("the push", _added_lines(log), _REWRITE, is_old, is_sourced=True)

    # Uploads and packages.

    def _copy(self, program: str, arguments: list[str], folder: Path) -> None:
        given = syntax.split(arguments, _COPIERS[program].split())
        remote = re.match(r"(?:[\w.-]+@)?([\w.-]+):", given.operands[-1]) if given.operands else None
        if remote and not destinations.is_loopback(remote[1]) and not given.has("--dry-run", "--dryrun"):
            paths = self._paths(given.operands[:-1], folder)
            self._search("the upload", self._files(paths, folder, given.values("--exclude")), _LEAVE_OUT)

    def _package(self, program: str, arguments: list[str], folder: Path) -> Cargo:
        named = [path for path in self._paths(arguments, folder) if path.name.endswith(_ARCHIVES)]
        if program in ("npm", "pnpm", "yarn", "bun") and "publish" in arguments and not named:
            after = self._paths(arguments[arguments.index("publish") + 1 :][:1], folder)
            folder = next((path for path in after if (path / "package.json").is_file()), folder)
            yield from self._files(_in_npm_package(folder), folder)
        elif program in ("cargo", "poetry", "flit", "hatch", "pdm", "uv", "twine", "gem") or named:
            built = [path for path in named or sorted(folder.glob("dist/*")) if path.is_file()]
            builds = program in ("cargo", "flit", "pdm") or "--build" in arguments or not built
            unignored = Repository(folder).untracked_by(["--exclude-standard"]) if builds else []
            yield from self._files([*built, *(folder / name for name in unignored)], folder)

    # Searching it.

    def _said(self, command: syntax.Command, name: str = "its text") -> Cargo:
        words = [*command.runs, *(each.target.text for each in command.redirects if "<<" in each.operator)]
        variables = {each.variable: each.value for each in list(self.redaction.vault.known.values())}
        used = (
            variables.get(each, b"") for each in re.findall(r"\$\{?(\w+)", " ".join(_expansions(command)))
        )
        yield name, b"\n".join([*map(jsonio.utf8, words), *used])

    def _files(self, paths: Iterable[Path], folder: Path, excluded: Iterable[str] = ()) -> Cargo:
        for top in paths:
            if top in self._texts:
                yield os.path.relpath(top, folder), self._texts[top]
            for source in [top, *self._copies.get(top, [])]:
                for path in _walked(source, [each.strip("/") for each in excluded]):
                    if source == top and any(path.is_relative_to(each) for each in self._removed):
                        continue
                    shown = path if source == top else top
                    name = str(shown.relative_to(folder) if shown.is_relative_to(folder) else shown)
                    yield from _contents(path, name)

    def _search(
        self,
        vehicle: str,
        cargo: Iterable[tuple[str, bytes]],
        advice: str,
        is_old: Callable[[str, bytes], bool] = lambda name, text: False,
        *,
        is_sourced: bool = False,
    ) -> None:
        vault, rules = self.redaction.vault, Redactor(self.redaction, self.settings)
        seen: set[tuple[str, bytes]] = set()
        for name, text in cargo:
            self._left -= len(text)
            if self._left < 0:
                self._flag(f"{vehicle} is over {MAX_BYTES >> 20} MB, too large to check for secrets", "")
            if self._left < 0 or len(self.risks) >= MAX_RISKS:
                return
            shaped = [] if is_sourced else list(finders.unmistakable(text))
            for found in (*shaped, *rules.known_in(text)):
                secret = vault.secret_of(found)
                if (name, secret.kind.encode()) in seen or rules.is_allowed(found.value):
                    continue
                if (found not in shaped and vault.is_harmless(secret)) or (
                    is_sourced and not secret.has_source
                ):
                    continue
                if not is_old(name, text[found.start : found.end]):
                    seen.add((name, secret.kind.encode()))
                    self._flag(f"{vehicle} would carry {secret.label} in {name}", advice)

    def _flag(self, reason: str, advice: str) -> None:
        self.risks[Risk("secret-publish", reason, advice)] = None


def _expansions(command: syntax.Command) -> Iterator[str]:
    for word in (*command.words, *(each.target for each in command.redirects)):
        yield from (part.text for part in word.parts if isinstance(part, syntax.tree.Variable))


def _is_old(repository: Repository, name: str, text: bytes) -> bool:
    """Whether that file had it in the last commit, or a remote has it."""
    is_made = (repository.root / ".git").exists()
    return is_made and (
        text in (repository.blob(f"HEAD:{name}") or b"") or _is_pushed(repository, "", name, text)
    )


def _is_pushed(repository: Repository, remote: str, name: str, text: bytes) -> bool:
    """In a file of any name. With no remote named, to any."""
    tips = _tips(repository, remote)[:5]
    return bool(tips and repository.ask("grep", "-lF", "-f", "-", *tips, "--", stdin=text, allow=(0, 1)))


def _tips(repository: Repository, remote: str) -> list[str]:
    """A remote's branches, newest first."""
    options = ("--sort=-committerdate", "--format=%(objectname)", f"refs/remotes/{remote}")
    return repository.ask("for-each-ref", *options).decode().split()


def _exists(repository: Repository, name: str) -> bool:
    return bool(repository.ask("rev-parse", "-q", "--verify", "--end-of-options", name, allow=(0, 1, 128)))


def _listed(repository: Repository, *options: str) -> list[str]:
    if not (repository.root / ".git").exists():
        return repository.untracked_by([each for each in options if each != "--others"])
    return os.fsdecode(repository.ask("ls-files", "-z", *options)).split("\0")[:-1]


def _is_under(name: str, tops: list[str]) -> bool:
    return any(top == "." or f"{name}/".startswith(f"{top}/") for top in tops)


def _added_lines(patches: bytes) -> Cargo:
    """For each file of a diff or a log, and each commit's message."""
    pieces, commit = _HEADER.split(patches), ""
    for name, new_commit, text in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        if new_commit:
            commit = f" (commit {new_commit.decode()})"
            yield f"a message{commit}", text
        else:
            yield os.fsdecode(name) + commit, b"\n".join(re.findall(rb"\n\+(.*)", text))


def _in_npm_package(folder: Path) -> list[Path]:
    """`files` in package.json outranks .npmignore, which takes the place of .gitignore."""
    wanted = None
    with suppress(OSError, ValueError, AttributeError):
        wanted = jsonio.loads((folder / "package.json").read_bytes()).get("files")
    never = [f"--exclude={name}" for name in ("node_modules", ".npmrc", "package-lock.json")]
    if isinstance(wanted, list):
        patterns = [
            re.sub(r"^(!?)(?:\.?/)?", r"\1/", str(each)) for each in (*wanted, "package.json", "README*")
        ]
        options = ["--ignored", *(f"--exclude={each}" for each in patterns)]
    else:
        name = ".npmignore" if (folder / ".npmignore").exists() else ".gitignore"
        options = [f"--exclude-per-directory={name}", *never]
    return [folder / name for name in Repository(folder).untracked_by(options)]


def _walked(top: Path, excluded: list[str]) -> Iterator[Path]:
    if not os.path.isdir(top):  # noqa: PTH112 (which raises for a name that is too long)
        yield top
    for folder, folders, files in top.walk():
        folders[:] = [name for name in folders if name != ".git" and not any(map(Path(name).match, excluded))]
        yield from (folder / name for name in files if not any(map((folder / name).match, excluded)))


def _contents(path: Path, name: str) -> Cargo:
    with suppress(OSError, ValueError, EOFError, RuntimeError, tarfile.TarError, zipfile.BadZipFile):
        if not path.is_file():
            return
        if not path.name.endswith(_ARCHIVES):
            with path.open("rb") as file:
                yield name, file.read(MAX_FILE_BYTES)
        elif zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                for member in archive.namelist():
                    yield f"{name} ({member})", archive.open(member).read(MAX_FILE_BYTES)
        else:
            with tarfile.open(path) as tar:
                for entry in tar:
                    if entry.isfile() and (opened := tar.extractfile(entry)):
                        yield f"{name} ({entry.name})", opened.read(MAX_FILE_BYTES)
