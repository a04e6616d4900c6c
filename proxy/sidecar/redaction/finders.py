"""The rules that find a secret with no source to go by: by its shape, its place, or the name beside it."""

import functools
import re
from collections.abc import Callable, Container, Iterable, Iterator
from urllib.parse import unquote_to_bytes

from sidecar.redaction import encodings, rules
from sidecar.redaction.rules import GENERIC, Found, any_of, compiled, listed, sieve, value_span

type Finder = Callable[[bytes], Iterator[Found]]


def finder(plain_passwords: Container[bytes] = ()) -> Finder:
    """All the rules. Each has a pattern without which it finds nothing, and most texts match none."""
    by_pattern: dict[str, Finder] = {
        KEY_MARKER: key_lines,
        **{place: functools.partial(at_place, place) for place in listed().places.values()},
        KUBERNETES_SECRET: kubernetes_data,
        any_assignment(): functools.partial(assignments, plain_passwords=plain_passwords),
        any_mention(): mentions,
        _any_comparison(): comparisons,
        _CANDIDATE: generated_words,
    }
    matching = sieve(*by_pattern)

    def find(text: bytes) -> Iterator[Found]:
        # With their many counted repeats, these would make the sieve 40 times slower.
        yield from tokens(text)
        yield from rare_tokens(text)
        yield from service_keys(text)
        for pattern in matching(text):
            yield from by_pattern[pattern](text)

    return find


def unmistakable(text: bytes) -> Iterator[Found]:
    """What is a secret wherever it stands, and whatever it is called."""
    yield from (each for each in tokens(text) if rules.is_random(each.value) and each.kind != "password-hash")
    yield from key_lines(text)


# By shape, or by place.

KUBERNETES_SECRET = r"""kind"?: ?["']?[Ss]ecret(?:List)?\b"""
_CAMEL = re.compile(
    rb"[a-z_]+_[A-Z]?[a-z]+(?:[A-Z]{1,4}[a-z]{2,}|[A-Z][a-z]){3,}[A-Z]{0,4}"
)  # hf_someLongMethodName
_DATA_BEFORE = re.compile(rb"sha\d+[=:-]-?\Z|[A-Za-z0-9+/]{60}\r?\n[ \t\d]*\+?\Z")
_BASE64_LINE = re.compile(rb"[A-Za-z0-9+/]+=*(?:\r?\n|\Z)")
_HOST = re.compile(rb"@(?:tcp\()?([\w.-]+)")
_NOT_GIVEN = re.compile(rb"https?://|[a-z_]+=[a-z]*$")  # after `Bearer`: a link, or a challenge's field
_DOCUMENT = re.compile(rb"(?ms).+?(?:^---|\Z)")
_DATA = re.compile(rb"""(?:\bd|stringD)ata"?: ?\{?\r?\n""")
# A line of a mapping, after any line number. Its key's column tells when the mapping has ended.
_ENTRY = re.compile(rb"""(?:[ \t]*+\d\S*+)?[ \t+-]*+("?)(?:[\w.-]++\1: ?|#.*|)["']?([^\s"']*+)[^\n]*+\n?""")


def tokens(text: bytes) -> Iterator[Found]:
    for match in compiled(_any_token()).finditer(text):
        kind = kind_of(match[0])
        start, end = value_span(compiled(listed().tokens[kind]).match(text, match.start(), match.end()))
        value = text[start:end]
        if not rules.is_example(value) and not rules.is_prose(value) and not _CAMEL.fullmatch(value):
            yield Found(start, end, kind, value)


def rare_tokens(text: bytes) -> Iterator[Found]:
    """Their prefixes say less, so the rest must look generated."""
    for match in compiled(_any_rare_token()).finditer(text):
        start, end = value_span(match)
        value = text[start:end].rstrip(b".:")
        if not _is_in_data(text, start) and _is_generated_key(value, is_sure=match[1] is not None):
            yield Found(start, start + len(value), kind_of(value), value)


@functools.cache
def _any_rare_token() -> str:
    rare = listed().rare
    long, short, marks = (any_of(each.split()) for each in (rare.prefixes, rare.short_prefixes, rare.marks))
    body = r"[\w+/=.:~-]"
    return rf"(?:^|[^\w+/.-])[+-]?(?:((?:{long}){body}{{14,}})|((?:{short}){body}{{26,}}))|{marks}"


def service_keys(text: bytes) -> Iterator[Found]:
    """A generated value that is given to a service's name, as in `datadog = …`."""
    for match in compiled(_any_service()).finditer(text):
        start, before, value = match.start(3), text[match.start() - 1 : match.start()], match[3].rstrip(b".:")
        is_amid_a_word = before.isalpha() and not (before.islower() and match[1][:1].isupper())
        is_amid_a_word |= len(match[1]) <= 4 and bool(re.match(rb"(?!ap?i|key|token|secret)[a-z]", match[2]))
        is_other = (
            is_amid_a_word
            or b"%20" in value
            or rules.is_harmless(match[1] + match[2])
            or _is_a_file(match[2])
        )
        if not is_other and _is_generated_key(value, is_sure=not match[2] and rules.is_random(value)):
            yield Found(start, start + len(value), kind_of(value), value)


@functools.cache
def _any_service() -> str:
    services = any_of(listed().names.services.split())
    sign = r"""[ \t"']*(?:[:?]*=>?|:[ \t"']|\|\|)[ \t"'`]*|(?i:secret|key|token)[ \t"'`]+|SECRET"""
    rest = r"[\w.-]{0,24}?(?: (?i:api|key|token|secret)\w*)*"
    return rf"((?i:{services}))({rest})(?:{sign})([\w+/=.:~%-]{{15,}})"


def _is_generated_key(value: bytes, *, is_sure: bool) -> bool:
    longest = max(re.findall(rb"[A-Za-z\d]+", value), key=len, default=b"")
    is_generated = rules.is_generated(value) or rules.is_generated(longest)
    is_likely = rules.is_random(value) or (len(longest) >= 14 and not longest.isalpha())
    is_name = _is_a_file(value) or rules.is_prose(value) or (not is_generated and rules.is_identifier(value))
    is_other = (
        (is_name and len(longest) < 14 and len(value) < 40)
        or _OPERATORS.search(value)
        or rules.is_no_secret(value)
    )
    return (is_generated or (is_sure and is_likely)) and not is_other


def _is_in_data(text: bytes, start: int) -> bool:
    """A digest, or a later line of a certificate, which may begin in any way."""
    before = _DATA_BEFORE.search(text, max(0, start - 80), start)
    return before is not None and (b"\n" not in before[0] or _BASE64_LINE.match(text, start) is not None)


def _is_a_file(name: bytes) -> bool:
    return re.search(rb"\.(?!key)[a-z]{2,4}$", name) is not None


def kind_of(value: bytes) -> str:
    if not compiled(_any_token()).match(value):
        return GENERIC
    return next(kind for kind, pattern in listed().tokens.items() if compiled(pattern).match(value))


@functools.cache
def _any_token() -> str:
    without_groups = (re.sub(r"(?<!\\)\((?!\?)", "(?:", pattern) for pattern in listed().tokens.values())
    return rf"\b(?:{any_of(without_groups)})"


def at_place(pattern: str, text: bytes) -> Iterator[Found]:
    for match in compiled(pattern).finditer(text):
        start, end = value_span(match)
        value = text[start:end]
        is_password = text[start - 1 : start] == b":" or rules.is_contrived(value)
        is_code = _OPERATORS.search(value) or _NOT_GIVEN.match(value) or rules.is_code_name(value)
        if (is_password or rules.is_random(value)) and not is_code and not rules.is_stand_in(value):
            host = _HOST.match(text, end)
            value = unquote_to_bytes(value) if host else value
            yield Found(start, end, kind_of(value), value, host[1].decode().lower() if host else "")


def kubernetes_data(text: bytes) -> Iterator[Found]:
    """Every value in a Secret's data is one, whatever its name."""
    for document in _DOCUMENT.finditer(text):
        is_secret = compiled(KUBERNETES_SECRET).search(document[0])
        position = 0
        while is_secret and (data := _DATA.search(text, max(position, document.start()), document.end())):
            position, depth = data.end(), data.start() - text.rfind(b"\n", 0, data.start())
            while (entry := _ENTRY.match(text, position)) and entry.end(1) - position >= depth:
                position, value = entry.end(), entry[2]
                if (rules.is_random(value) or rules.is_strong(value)) and not rules.is_no_secret(value):
                    yield Found(*entry.span(2), kind_of(value), value)


# Private keys, line by line: tools number their lines, and show only the top or the bottom of a file.

PRIVATE_KEY = "private-key"
MAX_GAP = 200  # between two lines of a key: a line number, a file name, or the headers of an encrypted key
KEY_MARKER = (
    r"(?:BEGIN|END)[ +][A-Z0-9 +]{0,30}PRIVATE[ +]KEY(?:[ +]BLOCK)?[ ]?-{4,5}|Private-Lines: \d+"
    # How the body itself begins, in OpenSSH's form, PKCS #1 and PKCS #8.
    r"|b3BlbnNzaC1rZXktdjE|MII[\w+/]{3}IBAAK[BC]|MII[\w+/]{3}IBADANBgkq|MC4CAQAwBQYDK2Vw"
)
_KEY_LINE = re.compile(rb"(?<!\\)[A-Za-z0-9/][A-Za-z0-9+/]{31,}={0,2}")
# A key's last line may be of any length, so it is known only by what stands before and after it.
_LAST_KEY_LINE = re.compile(
    rb"""(?:(?<=\\n)|(?<![\w+/\\=]))([A-Za-z0-9+/]{2,31}={0,2})"""
    rb"""(?:\\r)?(?:["' \r+,]{0,4}(?:\n|\\n|$)| (?=-))"""
)


def key_lines(text: bytes) -> Iterator[Found]:
    markers = list(compiled(KEY_MARKER).finditer(text))
    done = 0
    for marker, following in zip(markers, [*markers[1:], None], strict=False):
        if marker[0].startswith(b"END"):
            before = reversed([line.span() for line in _KEY_LINE.finditer(text, done, marker.start())])
            spans = sorted(_chain(before, marker.start()))
            limit = marker.start()
        else:
            limit = following.start() if following else len(text)
            after = (line.span() for line in _KEY_LINE.finditer(text, max(0, marker.start()), limit))
            spans = list(_chain(after, marker.end()))
        if spans and (last := _short_line(text, spans[-1][1], limit)):
            spans.append(last)
        done = max(marker.end(), spans[-1][1] if spans else 0)
        yield from (Found(start, end, PRIVATE_KEY, text[start:end]) for start, end in spans)


def _chain(spans: Iterable[tuple[int, int]], position: int) -> Iterator[tuple[int, int]]:
    """The spans that follow one another closely, going away from the position in either direction."""
    near = (position, position)
    for span in spans:
        if max(span[0] - near[1], near[0] - span[1]) > MAX_GAP:
            return
        yield span
        near = span


def _short_line(text: bytes, start: int, limit: int) -> tuple[int, int] | None:
    found = _LAST_KEY_LINE.search(text, start, min(limit + 5, start + MAX_GAP))
    is_whole = found and len(found[1].lstrip(b"+")) % 4 == 0 and not found[1].isdigit()
    return found.span(1) if found and is_whole else None


# By the name beside it: assigned to it, compared with it, or only mentioned after it.

MIN_MENTIONED_KEY = 16
_TYPED = (
    r": ?&?(?:'static )?(?i:str|string|bytes|text)\?? ?| (?:string|\[\]byte) |\[\d*\] ?| As String |\} "
    r"|: (?:[\w.]+[\[<]&?(?i:str|string)[\]>]|(?i:str|string) \| \w+|SecretStr) "
)
_OPERATOR = r"[=!]==?|(?::{1,3}|[.+?]|\|\||\?\?)=|=>|<-[ \t]|[:=]"
_SIGN = rf"""["'\]]{{0,2}}(?:(?:{_TYPED})=|[ \t]*(?:{_OPERATOR}))[ \t]*"""
_ASSIGNED = re.compile(f"{_SIGN}[\"'`]?".encode())
# A bare value ends where a query string or a connection string goes on to its next name.
_VALUE = re.compile(
    rb"""(?:(?:(?<==)|(?<== ))\(?\r?\n[ \t]*+(?:\d++[\t:|][ \t]*+)?|(?:\w*Str|String(?:::from)?)\()?"""
    rb"""(?:(?:[@bruL]|\[\]byte\(|"{2}(?="))?"((?:[^"\\\n]++|\\.)++)"|'([^'\n]++)(?:(?<!\\)'|'(?![a-z]))|`([^`\s]++)`)"""
    rb"""|(?:(?:!!str|&\w+) )?(?P<bare>(?:[^\s"'`\\&;,\0]++|[&;,](?![\w ]{1,32}=))++)"""
)
_TRAILING_MARKS = b";:,.)}]"
_MAX_NAME = 48
_NOT_IN_A_NAME = re.compile(rb"[^\w.-]")
_LINE_END = re.compile(rb"(?:\\{1,2}[rn]){1,2}$")
_CODE = re.compile(
    rb"(?:!!|[&*!@:])?[A-Za-z_$][\w$]*(?:(?:[?!]?\.|::|->)[A-Za-z_$#][\w$]*)*(?:[(\[<{].*|[?!:]?)"
    rb"|[()\[{<].*|/.*[\\^$|].*|\w+\.\w+/[A-Z\d_]+"
)
# What code has, minified above all, and a password hardly ever.
_OPERATORS = re.compile(
    rb"""^(?:\+\+|--)[A-Za-z]+$|(?:&&|\|\||\?\?)[\w(!]+[.(),]|\)=>|=>[{(]|\]\(|\)\{|[!=]==|\(\)|\}\)|\)\)|\(0,
    |^(?:[A-Za-z_$][\w$]{0,2}|!?\d+|null|[A-Za-z_$][\w$]*(?:\??\.[A-Za-z_$][\w$]*)+)(?:\[\w+\])?
      (?:[)}\]]*[,;][a-zA-Z_$][\w$]*(?:[a-z]{2}|_[A-Z]+)[:=.(]|\}=\(|[)}]{1,3};?(?:return|else|of|const|let|var|function|break)\b)
    |,[a-z]{3,}[A-Za-z]*:[\w!\[{(]|\b[a-z]\.[a-z]{3,}[A-Za-z]*[=(,;)]|\b(?:this|self)\.|^=?null\b|\)\.[a-z]{2,}|,\.[a-z-]{3,}|\),[a-z]\.
    |(?:\?\?|\|\||&&)(?:void)?$|(?:^|,)exports\.|\w\)\(\w+\.|\w\(\w+\[.*\]\)
    |^![01][,}]|^--[a-z-]+=|</[a-z]+>|\}https?:|<span|,\w+:\w+,\w+:|\w\[[a-z]{3,}\]\.[a-z]{3}|<[a-z]{3,}>.*<[a-z]{3,}>""",
    re.VERBOSE,
)
# A format string, a list of parameters, a piece of a program's usage, or a rarer way to call or reach.
_SYNOPSIS = re.compile(
    rb"%s\W%s|^(?:str|int|bool|bytes),[a-z_]+$|^-?\[[a-z]{3,}$|^[a-z]{3,}\d?\+[a-z]{3,}\d?$"
    rb"|^[a-z]{3,}(?:[A-Z][a-z]{3,})+=$"
    rb"|^[a-z]\w+:[a-z][a-z_\d]{2,}\(|^[A-Z]\w+#[a-z_]{4,}[.{][a-z_]{4}|^[a-z_]+&\.[a-z_]{4,}$|^\?[A-Z_]{5,}$"
    rb"|/binary[,>]|\.[a-z]{3,}\{[a-z]{3,}\("
)
_BETWEEN_STRINGS = re.compile(rb"[,)+;].*\).*[(,+]")  # the quote before it ended a string
_CALL = re.compile(rb"[&*(]*[A-Za-z_]\w*(?:[_.)]\w+)+\(")
# Such as Ed25519PrivateKey and Uint8Array.
_TYPE = re.compile(
    rb"\w*[a-z\d](?:Key|Token)|[A-Z]\w*[A-Z]Password|[A-Z][A-Za-z]*(?:\d|16|32|64|256|509|512)(?:[A-Z][a-z]{2,})+"
)
_PASSPHRASE = re.compile(rb"[\w.-]*(?i:password|passphrase)=(?!.*pass)[a-z]{3,12}(?:-[a-z]{3,12}){3,}")
_LOOKALIKE = re.compile(rb"(?:\bPASS: |[\d}]:secret:)\Z")  # a test that passed, and part of an ARN
_LIMIT = re.compile(rb"(?:9007199254|9223372036|1844674407|1234567890)\d*")  # numbers that code has
_VERB = re.compile(rb"(?:\b(?:to|can|may|and|then|we|you|will|must|or|should) pass|Mnemonic) (?:to )?\Z")
_PAIR = re.compile(rb"""["'], ?["']""")  # between the arguments of a call that sets a variable
_COMMAND_WORD = re.compile(rb"(?:--|(?:ENV|set|setx|setenv|-g?x) )[\w-]*$")


@functools.cache
def _name() -> str:
    return rf"(?i:{listed().names.password}|{listed().names.key})(?:_[A-Z\d_]{{1,16}}|\d)?"


@functools.cache
def any_assignment() -> str:
    return rf"({_name()}){_SIGN}"


def assignments(text: bytes, plain_passwords: Container[bytes] = ()) -> Iterator[Found]:
    position = 0
    while match := compiled(any_assignment()).search(text, position):
        name_end, position = match.end(1), match.end()
        name, sign = _name_before(text, name_end), text[name_end:position]
        is_lookalike = _LOOKALIKE.search(text, max(0, position - _MAX_NAME), position)
        role = None if is_lookalike else rules.role_of(name)
        if not role or not (given := _VALUE.match(text, position)):
            continue
        is_setting = sign == b"=" and name[-3:].isupper()
        start, value = _value_of(given, b";," if is_setting else _TRAILING_MARKS)
        is_bare = given.lastgroup == "bare"
        is_statement = b" " in sign and text.startswith((b";", b",", b")"), start + len(value))
        is_code = _BETWEEN_STRINGS.fullmatch(value) or (
            is_bare
            and (
                _is_code(value, is_setting=is_setting, is_statement=is_statement)
                or (not is_setting and _is_minified(text, start, value))
            )
        )
        is_chosen = value in plain_passwords or (role == "password" and _is_chosen(name, given, value))
        is_code = is_code or (value.rstrip(b"0123456789") == name and not name.islower())
        is_code = is_code or (not is_setting and _SYNOPSIS.search(value) is not None)
        if is_chosen or (not is_code and _is_credential(role, value, is_setting=is_setting)):
            meant = encodings.unescaped(value) if given.lastindex == 1 else value
            yield Found(start, start + len(value), kind_of(value), meant)
            position = given.end()
        elif is_bare:  # its end may be the next name, as in `auth=Basic(password="…")`
            position = max(position, given.end() - _MAX_NAME)


def _is_chosen(name: bytes, given: re.Match[bytes], value: bytes) -> bool:
    """Passwords that would otherwise pass for prose, or for a variable."""
    if given.lastgroup == "bare":
        return _PASSPHRASE.fullmatch(b"%s=%s" % (name, value)) is not None
    is_literal = given.lastindex == 2 and name.isupper() and re.fullmatch(rb"\$[a-z_]{7,}", value)
    return not rules.role_of(value[1:]) if is_literal else rules.is_passphrase(value)


@functools.cache
def _any_comparison() -> str:
    return rf"""["']([^\s"']+)["'] ?[=!]==? ?([\w.$]*{_name()}\w*)"""


def comparisons(text: bytes) -> Iterator[Found]:
    """With the value first, as in `"…" == password`."""
    for match in compiled(_any_comparison()).finditer(text):
        role = rules.role_of(match[2])
        if role and not _OPERATORS.search(match[1]) and _is_credential(role, match[1]):
            yield Found(match.start(1), match.end(1), kind_of(match[1]), match[1])


@functools.cache
def any_mention() -> str:
    """Between the two: marks, a linking word, or a line break that a format calls for."""
    marks = r"""["'`*|?(\]:=, \t]"""
    link = rf"(?i:{'|'.join(listed().names.links)}){marks}+"
    next_line = r"""(?:["',{ \r]*\n[ \t\d]*"?(?:value|default)"? *[:=]|(?:: ?[>|]-?|>)\r?\n)[ \t"']*"""
    word = r"""[^\s"'`]"""
    return rf"({_name()})(?:{marks}+(?:{link})?|{next_line})({word}*(?:\d|[a-z][A-Z]){word}*)"


def mentions(text: bytes) -> Iterator[Found]:
    """In prose, a table, XML, a call's arguments or a command line, where more is asked of the value."""
    position = 0
    while match := compiled(any_mention()).search(text, position):
        name_end, start = match.end(1), match.start(2)
        position = max(start, match.end() - _MAX_NAME)
        between, role = text[name_end:start], rules.role_of(_name_before(text, name_end))
        is_quoted = between.endswith((b'"', b"'", b"`"))
        if not role or _ASSIGNED.fullmatch(between) or not (given := _VALUE.match(text, start - is_quoted)):
            continue
        start, value = _value_of(given, _TRAILING_MARKS + b"*|")
        if _VERB.search(text, max(0, name_end - _MAX_NAME), start) and not rules.is_generated(value):
            continue
        is_operand = between.strip().endswith((b",", b"(", b"|")) or between.endswith((b" *", b"* "))
        is_code = is_operand or _is_code(value) or _is_minified(text, start, value)
        if _OPERATORS.search(value) or _BETWEEN_STRINGS.fullmatch(value) or (is_code and not is_quoted):
            continue
        if re.fullmatch(
            rb"[a-z_]{2,}=[^=]+|[A-Za-z_]+\d*=\w{1,5}|\w+=<\w+>?|\w+_\w+,\w+", value
        ):  # an argument, or two
            continue
        is_stated = role == "password" and (is_quoted or between.endswith((b"  ", b"\t", b" is ", b" to ")))
        is_stated |= (
            text[name_end - 3 : name_end].isupper() and len(value) >= 15 and bool(_PAIR.fullmatch(between))
        )
        is_argument = _COMMAND_WORD.search(text, max(0, name_end - _MAX_NAME), name_end) is not None
        if _is_mentioned_credential(role, value, is_given=is_stated or is_argument):
            yield Found(start, start + len(value), kind_of(value), value)


def _is_mentioned_credential(role: rules.Role, value: bytes, *, is_given: bool) -> bool:
    """A chosen password passes for one only with a number or a symbol in it, which few names in code have."""
    has_number = re.search(rb"\d\d" if len(value) < 15 else rb"\d.*\d", value) and b"_" not in value
    if is_given and (has_number or (rules.is_mixed(value) and re.search(rb"[!#@%^]", value))):
        return _is_credential(role, value)
    is_generated = len(value) >= MIN_MENTIONED_KEY and rules.is_generated(value)
    return (role == "password" or is_generated) and _is_credential("perhaps", value)


def _name_before(text: bytes, end: int) -> bytes:
    return _NOT_IN_A_NAME.split(text[max(0, end - _MAX_NAME) : end].replace(b" key", b"_key"))[-1]


def _value_of(given: re.Match[bytes], trailing: bytes) -> tuple[int, bytes]:
    group = given.lastindex or 0
    is_bare = given.lastgroup == "bare"
    return given.start(group), given[group].rstrip(trailing) if is_bare else _LINE_END.sub(b"", given[group])


def _is_credential(role: rules.Role, value: bytes, *, is_setting: bool = False) -> bool:
    """Less is asked of the value in `NAME=value`, which is seldom code, than in `name = value`."""
    if len(value) < rules.MIN_PASSWORD_LENGTH:
        return False
    if rules.is_code_name(value) and (not is_setting or b"." in value or rules.role_of(value)):
        return False
    if value.isdigit() and role != "perhaps" and len(value) >= MIN_MENTIONED_KEY:
        return len({*value}) > 5 and not _LIMIT.fullmatch(value)
    if role == "perhaps":
        fits = rules.is_strong(value) and not rules.is_prose(value)
    elif is_setting and role == "password":
        fits = rules.is_distinctive(value) or rules.is_short_password(value)
    elif b" " in value or (not is_setting and _is_a_name(role, value)):
        fits = False
    else:
        digits = sum(map(value.count, b"0123456789"))
        is_long = len(value) >= 12 and (is_setting or (value.isalnum() and digits >= 2))
        may_be_chosen = role == "password" or is_long or (len(value) >= 16 and digits >= 4)
        fits = rules.is_random(value) or (may_be_chosen and rules.is_contrived(value))
    return fits and not rules.is_no_secret(value)


def _is_minified(text: bytes, start: int, value: bytes) -> bool:
    around = text[max(0, start - 150) : start + 150]
    is_dense = len(around) > 150 and b"\n" not in around[30:-30] and around.count(b" ") < 20
    return is_dense and re.search(rb"[(){}\[\];,?]", value) is not None and b"(" in around.replace(value, b"")


def _is_a_name(role: rules.Role, value: bytes) -> bool:
    return rules.is_prose(value) or (role == "key" and rules.is_identifier(value))


def _is_code(value: bytes, *, is_setting: bool = False, is_statement: bool = False) -> bool:
    if re.fullmatch(rb"[A-Za-z_]+[(\[]", value) or (
        value.islower()
        and b"_" in value
        and rules.role_of(value)
        and rules.words_in(value)
        and not is_setting
    ):
        return True
    if is_setting and b"_" not in value and (b"(" not in value or rules.is_mixed(value)):
        return False
    word = value.rstrip(b"!?").rpartition(b".")[2]
    if _TYPE.fullmatch(word) or _OPERATORS.search(value) or _CALL.match(value):
        return True
    if any(len(part) >= 16 and part.isalnum() and _has_numbers(part) for part in value.split(b".")):
        return False
    if len(value) >= 14 and rules.is_generated(value) and (value.isalpha() or rules.is_mixed(value)):
        return False
    if _CODE.fullmatch(value) is None or (value[0] not in b"$@/([{" and len({*value} & {*b"#$%@^~"}) >= 2):
        return False
    if not word.replace(b"_", b"").isalnum() or b"." in value:
        return True
    if rules.is_random(word) and len(word) >= 20:
        return False
    return not rules.is_contrived(word) or (is_statement and not rules.is_random(word))


def _has_numbers(word: bytes) -> bool:
    """More of them than a name in code has."""
    return len(re.findall(rb"\d+", word)) >= 3 and rules.is_generated(word)


# Words that only a machine could have made. One is a secret if it looks like a token, or follows a hint.

# A word with a digit amid changes of case, or whose case changes faster than that of names does.
_CASES = "(?:[a-z][A-Z]|[A-Z][a-z])"
_CHOPPY = rf"\d[A-Za-z]*{_CASES}|{_CASES}[A-Za-z]*\d+[A-Za-z]|(?:[a-z]{{1,2}}[A-Z]+){{3}}[a-z]"
_CANDIDATE = rf"[\w+/-]*(?:{_CHOPPY})[\w+/-]*=*"
MIN_HINTED_PASSWORD = 12
MIN_HINTED_KEY = 24
MAX_WORD = 1024  # beyond this it is data
HINT_BYTES = 64  # how far back a hint counts
HINT_LINES = 3
_IN_CODE = re.compile(
    rb"abcdefghijklmnopqrstuvwxyz|(?:Key|Token)$|^(?:[a-z]+_){2}[A-Za-z]+_"
    rb"|^[A-Z]+_(?:[A-Z][a-z]+){0,3}(?:[A-Z\d_]++[a-z]{2,}+){2,9}(?:_[A-Z]+)?$"
)
_PAGE = re.compile(rb"\.(?:com|org|net|io|dev|app)/[a-z-]+/[a-z-]+/")  # the start of an ordinary link
_EXTENSION = re.compile(rb"\.[a-z]{2,4}\b|\(")  # of a file with a hash in its name; or it is called
_NAME = re.compile(rb"[A-Za-z][\w-]*")
_PREFIXED = re.compile(rb"(?:[a-z][a-z0-9]{1,11}_){1,2}[A-Za-z0-9]{32,128}")  # as most services make tokens


def generated_words(text: bytes) -> Iterator[Found]:
    for match in compiled(_CANDIDATE).finditer(text):
        (start, end), word = match.span(), match[0]
        if not MIN_HINTED_PASSWORD <= len(word) <= MAX_WORD or _EXTENSION.match(text, end):
            continue
        if _PAGE.match(text, max(0, start - 1)):
            continue
        if text[start - 1 : start] == b"\\":  # it is read again once it has been unescaped
            continue
        if word[0] in b"+-" and text[start - 1 : start] in b"\n":  # the margin of a diff
            start, word = start + 1, word[1:]
        before = b" ".join(text[max(0, start - HINT_BYTES) : start].split(b"\n")[-HINT_LINES:])
        if (
            _is_hinted(word, _NAME.findall(before))
            and _could_be_secret(word)
            and not _is_in_data(text, start)
        ):
            yield Found(start, end, kind_of(word), word)


def _could_be_secret(word: bytes) -> bool:
    return (
        not (_IN_CODE.search(word) or rules.is_code_name(word))
        and rules.is_generated(word)
        and not rules.is_no_secret(word)
    )


def _is_hinted(word: bytes, names_before: list[bytes]) -> bool:
    if any(map(rules.is_harmless, names_before[-2:])):
        return False
    roles = list(map(rules.role_of, names_before))
    if len(word) < MIN_HINTED_KEY:
        return ("password" in roles or any(roles[-1:])) and word.isalnum() and rules.is_mixed(word)
    return any(roles) or any(map(_is_hint, names_before)) or _PREFIXED.fullmatch(word) is not None


@functools.lru_cache(maxsize=4096)
def _is_hint(name: bytes) -> bool:
    return compiled(listed().names.hints).search(name) is not None
