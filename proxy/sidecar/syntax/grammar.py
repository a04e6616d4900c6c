"""From a line to its tree, by brush's grammar of bash.

brush has no guard on time or recursion, and rejects lone surrogates. So it only ever sees an outline, such as
`if w w ; then w < w ; fi`: ASCII, with no quoting, whose nesting has been counted on the way.
"""

import re
from dataclasses import dataclass, replace

import brush_parser as brush

from sidecar.syntax.tree import Compound, Node, Redirect, Simple, Text, Unreadable, Word
from sidecar.syntax.words import BLANKS, WordReader

_REDIRECT = re.compile(r"(\d{1,4}|\{\w{1,64}\})?(<<<|<<-?|<[>&]|>[>&|]|[<>](?!\()|&>>?)")
_CONTROL = re.compile(r";;&|;[;&]|&&|\|[|&]|[;&|()\n]")
_END_OF_WORD = r"(?=[\s;&|()<>]|\Z)"
_KEYWORD = re.compile(
    r"(?:if|then|elif|else|fi|while|until|for|select|do|done|case|esac|function|[{}]|\[\[)" + _END_OF_WORD
)
_IN = re.compile("in" + _END_OF_WORD)
_ESAC = re.compile("esac" + _END_OF_WORD)
_PIPELINE_PREFIX = re.compile(r"!(?=[\s(])|time(?: +-p)?(?=\(|[ \t]+[^-\s])|coproc(?: +\w+)?(?= +[({])")
_CLOSERS = {"(": ")", "{": "}", "if": "fi", "case": "esac", "while": "done", "until": "done", "for": "done"}
_LEVELS = {"esac": 6}  # each `case` inside another doubles brush's time


class Reader(WordReader):
    def script(self, *, enclosed: bool) -> Node:
        outline = _Outline(self, enclosed)
        outline.read()
        return _build(" ".join(outline.tokens), outline.items)


class _Outline:
    def __init__(self, reader: Reader, enclosed: bool) -> None:
        self.reader = reader
        self.enclosed = enclosed
        self.tokens: list[str] = []
        self.items: list[Word | Redirect] = []  # `w7` in the outline stands for items[7]
        self.closers: list[str] = []
        self.documents: list[tuple[int, Redirect]] = []  # their bodies start on the next line
        self.at_command = True
        self.in_pattern = False
        self.naming = ""  # `for`, `case` or `function`, until its name has been read
        self.may_be_in = False
        self.awaits_body = False  # of a `for`, which braces may enclose in place of `do` and `done`
        self.braced_loops: list[int] = []  # the depth of each such body that is open

    def read(self) -> None:
        reader = self.reader
        while reader.take(BLANKS) and reader.at < len(reader.source):
            reader.budget.count()
            if self.enclosed and not self.closers and reader.skip(")"):
                return
            if self._reserved():
                continue
            if redirect := reader.take(_REDIRECT):
                self._redirect(redirect[1] or "", redirect[2])
            elif control := reader.take(_CONTROL):
                self._control(control[0])
            else:
                self._word(reader.word())
        if self.closers or self.enclosed:
            raise Unreadable(f"a closing {self.closers[-1] if self.closers else ')'} is missing")

    def _reserved(self) -> bool:
        reader = self.reader
        if self.may_be_in and reader.take(_IN):
            self.tokens.append("in")
            self.in_pattern = self.closers[-1:] == ["esac"]
            self.at_command = self.may_be_in = False
            return True
        if self.in_pattern:
            keyword = reader.take(_ESAC)
        elif (self.at_command or self.naming == "for") and (expression := reader.arithmetic()):
            self._test(":", [expression])
            return True
        elif self.at_command and (prefix := reader.take(_PIPELINE_PREFIX)):
            self.tokens += ["!"] * (prefix[0] == "!" and self.tokens[-1:] != ["|"])
            return True
        else:
            keyword = reader.take(_KEYWORD) if self.at_command else None
        if keyword and keyword[0] == "[[":
            self._test("test", reader.words_until("]]"))
        elif keyword:
            self._keyword(self._usual(keyword[0]))
        return keyword is not None

    def _test(self, program: str, words: list[Word]) -> None:
        """`((…))` and `[[…]]` become the plain commands that they are like."""
        is_loop = self.naming == "for"
        self.tokens += [] if is_loop else ["{"]
        self._word(Word(program, (), self.reader.at, self.reader.at))
        self.tokens += ["in"] if is_loop else []
        for word in words:
            self._word(word)
        self.tokens.append(";" if is_loop else "; }")
        if is_loop and self.reader.take(BLANKS):
            self.reader.skip(";")
        self.at_command = True

    def _usual(self, keyword: str) -> str:
        """The keyword that this one stands for."""
        if keyword == "{" and self.awaits_body:
            self.braced_loops.append(len(self.closers))
            return "do"
        if keyword == "}" and self.braced_loops[-1:] == [len(self.closers)]:
            self.braced_loops.pop()
            return "done"
        return "for" if keyword == "select" else keyword

    def _keyword(self, keyword: str) -> None:
        self.awaits_body = keyword == "for"
        self.tokens.append(keyword)
        self.naming = keyword if keyword in ("for", "case", "function") else ""
        self.at_command = not self.naming
        self.in_pattern = self.may_be_in = False
        if closer := _CLOSERS.get(keyword):
            self.closers.append(closer)
            self.reader.budget.descend(_LEVELS.get(closer, 1))
        elif keyword in _CLOSERS.values():
            if self.closers[-1:] != [keyword]:
                raise Unreadable(f"{keyword} closes nothing")
            self.reader.budget.descend(-_LEVELS.get(self.closers.pop(), 1))

    def _control(self, operator: str) -> None:
        self.at_command = True
        if operator == "\n":
            self._read_documents()
        if operator in "()" and not self.in_pattern:
            if operator == "(" and self.tokens[-1:] == ["("]:
                self.tokens.append("\n")  # or brush takes `( (` for arithmetic
            self._keyword(operator)
            return
        self.tokens.append("|" if operator == "|&" else operator)
        if operator in (")", ";;", ";&", ";;&"):
            self.in_pattern = operator != ")"

    def _word(self, word: Word) -> None:
        self.tokens.append(f"w{len(self.items)}")
        self.items.append(word)
        self.may_be_in = self.naming in ("for", "case")
        self.at_command = bool(self.naming)
        self.naming = ""

    def _redirect(self, fd: str, operator: str) -> None:
        self.reader.take(BLANKS)
        redirect = Redirect(operator, self.reader.word(), fd)
        if not redirect.target.parts:
            raise Unreadable(f"nothing follows {operator}")
        if operator in ("<<", "<<-"):
            self.documents.append((len(self.items), redirect))
        self.tokens.append(f"< w{len(self.items)}")
        self.items.append(redirect)
        self.at_command = False

    def _read_documents(self) -> None:
        reader = self.reader
        for index, opening in self.documents:
            tag = opening.target
            start = reader.at
            end = self._skip_document(tag.text, "\t" if opening.operator == "<<-" else "")
            is_quoted = any(getattr(part, "quoting", "bare") != "bare" for part in tag.parts)
            self.items[index] = Redirect("<<", reader.document(start, end, expands=not is_quoted), opening.fd)
        self.documents.clear()

    def _skip_document(self, tag: str, indent: str) -> int:
        """Move past the closing tag, and return where the body ends: as in bash, at worst with the line."""
        reader = self.reader
        while (start := reader.at) < len(reader.source):
            reader.at = reader.source.find("\n", start) + 1 or len(reader.source)
            line = reader.source[start : reader.at].lstrip(indent)
            if line.rstrip("\r\n") == tag:
                return start
            if self.enclosed and line.startswith(tag + ")"):
                reader.at -= len(line) - len(tag)
                return start
        return reader.at


ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[[^\]]*\])?(\+?)=")
_INVALID = "it is not valid bash"


def _build(outline: str, items: list[Word | Redirect]) -> Node:
    try:
        program = brush.parse_program(outline)
    except brush.ParseError:
        raise Unreadable(_INVALID) from None
    return _sequence([_Builder(items).block(part) for part in program.complete_commands])


def _sequence(nodes: list[Node]) -> Node:
    return nodes[0] if len(nodes) == 1 else Compound("sequence", tuple(nodes))


def _tested(node: Node) -> Node:
    if isinstance(node, Simple):
        return replace(node, is_tested=True)
    return replace(node, body=(*node.body[:-1], *map(_tested, node.body[-1:])))


def _is_assignment(word: Word) -> bool:
    first = word.parts[0] if word.parts else None
    is_bare = isinstance(first, Text) and first.quoting == "bare" and ("=" in first.text or "[" in first.text)
    return is_bare and ASSIGNMENT.match(word.text) is not None


@dataclass(frozen=True, slots=True)
class _Builder:
    items: list[Word | Redirect]

    def block(self, commands: brush.CompoundList | None) -> Node:
        nodes = []
        for item in commands.items if commands else ():
            node = self._chain(item.list)
            is_background = item.separator == brush.SeparatorOperator.Async
            nodes.append(Compound("background", (node,)) if is_background else node)
        return _sequence(nodes)

    def _chain(self, chain: brush.AndOrList) -> Node:
        nodes = [self._pipeline(chain.first)]
        for link in chain.additional:
            nodes[-1] = _tested(nodes[-1])
            match link:
                case brush.AndOr.And(pipeline):
                    nodes.append(Compound("and", (self._pipeline(pipeline),)))
                case brush.AndOr.Or(pipeline):
                    nodes.append(Compound("or", (self._pipeline(pipeline),)))
        return _sequence(nodes)

    def _pipeline(self, pipeline: brush.Pipeline) -> Node:
        stages = tuple(self._command(stage) for stage in pipeline.seq)
        node = stages[0] if len(stages) == 1 else Compound("pipeline", stages)
        return Compound("not", (node,)) if pipeline.bang else node

    def _command(self, command: brush.Command) -> Node:
        match command:
            case brush.Command.Simple(simple):
                return self._simple(simple)
            case brush.Command.Compound(compound, redirects):
                return self._redirected(compound, redirects)
            case brush.Command.Function(definition):
                body = self._redirected(definition.body.command, definition.body.redirects)
                return Compound("function", (body,), self._word(definition.fname.value).text)
        raise Unreadable(_INVALID)

    def _simple(self, command: brush.SimpleCommand) -> Simple:
        words = [self._word(name.value)] if (name := command.word_or_name) else []
        redirects = []
        for side in (command.prefix, command.suffix):
            for item in side.items if side else ():
                match item:
                    case brush.CommandPrefixOrSuffixItem.Word(word):
                        words.append(self._word(word.value))
                    case brush.CommandPrefixOrSuffixItem.IoRedirect(redirect):
                        redirects.append(self._redirect(redirect))
                    case _:
                        raise Unreadable(_INVALID)
        program = next((index for index, word in enumerate(words) if not _is_assignment(word)), len(words))
        return Simple(tuple(words[:program]), tuple(words[program:]), tuple(redirects))

    def _redirected(self, command: brush.CompoundCommand, redirects: brush.RedirectList | None) -> Compound:
        compound = self._compound(command)
        if redirects is None:
            return compound
        return replace(compound, redirects=tuple(map(self._redirect, redirects.items)))

    def _compound(self, command: brush.CompoundCommand) -> Compound:
        match command:
            case brush.CompoundCommand.BraceGroup(group):
                return Compound("sequence", (self.block(group.list),))
            case brush.CompoundCommand.Subshell(subshell):
                return Compound("subshell", (self.block(subshell.list),))
            case brush.CompoundCommand.WhileClause(loop) | brush.CompoundCommand.UntilClause(loop):
                condition = _tested(self.block(loop.condition))
                if isinstance(command, brush.CompoundCommand.UntilClause):
                    condition = Compound("not", (condition,))
                return Compound("if", (condition, self.block(loop.body.list)))
            case brush.CompoundCommand.ForClause(each):
                values = tuple(self._word(value.value) for value in each.values or ())
                return Compound(
                    "for", (self.block(each.body.list),), self._word(each.variable_name).text, values
                )
            case brush.CompoundCommand.IfClause(test):
                body = [_tested(self.block(test.condition)), self.block(test.then)]
                for arm in test.elses or ():
                    body += [_tested(self.block(arm.condition))] if arm.condition else []
                    body.append(self.block(arm.body))
                return Compound("if", tuple(body))
            case brush.CompoundCommand.CaseClause(case):
                cases = case.cases
                words = [case.value, *(pattern for item in cases for pattern in item.patterns)]
                return Compound(
                    "case",
                    tuple(self.block(item.cmd) for item in cases),
                    words=tuple(self._word(word.value) for word in words),
                    arms=tuple(len(item.patterns) for item in cases),
                )
        raise Unreadable(_INVALID)

    def _word(self, token: str) -> Word:
        word = self._item(token)
        if not isinstance(word, Word):
            raise Unreadable(_INVALID)
        return word

    def _redirect(self, redirect: brush.IoRedirect) -> Redirect:
        match redirect:
            case brush.IoRedirect.File(target=brush.IoFileRedirectTarget.Filename(word)):
                if isinstance(item := self._item(word.value), Redirect):
                    return item
        raise Unreadable(_INVALID)

    def _item(self, token: str) -> Word | Redirect | None:
        return self.items[int(token[1:])] if token[1:].isdigit() else None
