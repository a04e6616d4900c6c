"""From an outline to a tree, by brush's grammar of bash."""

import re
from dataclasses import dataclass, replace

import brush_parser as brush

from sidecar.syntax.tree import Compound, Node, Redirect, Simple, Text, Unreadable, Word

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[[^\]]*\])?(\+?)=")
_INVALID = "it is not valid bash"


def build(outline: str, items: list[Word | Redirect]) -> Node:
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
                    nodes.append(self._pipeline(pipeline))
                case brush.AndOr.Or(pipeline):
                    nodes.append(Compound("optional", (self._pipeline(pipeline),)))
        return _sequence(nodes)

    def _pipeline(self, pipeline: brush.Pipeline) -> Node:
        stages = tuple(self._command(stage) for stage in pipeline.seq)
        return stages[0] if len(stages) == 1 else Compound("pipeline", stages)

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
                body = Compound("optional", (self.block(loop.body.list),))
                return Compound("sequence", (_tested(self.block(loop.condition)), body))
            case brush.CompoundCommand.ForClause(each):
                values = tuple(self._word(value.value) for value in each.values or ())
                return Compound(
                    "for", (self.block(each.body.list),), self._word(each.variable_name).text, values
                )
            case brush.CompoundCommand.IfClause(test):
                elses = test.elses or ()
                arms = [
                    _sequence([_tested(self.block(arm.condition)), self.block(arm.body)]) for arm in elses
                ]
                neither = [] if elses and elses[-1].condition is None else [self.block(None)]
                choice = Compound("choice", (self.block(test.then), *arms, *neither))
                return Compound("sequence", (_tested(self.block(test.condition)), choice))
            case brush.CompoundCommand.CaseClause(case):
                cases = case.cases
                words = [case.value, *(pattern for item in cases for pattern in item.patterns)]
                bodies = (*(self.block(item.cmd) for item in cases), self.block(None))
                return Compound("choice", bodies, words=tuple(self._word(word.value) for word in words))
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
