"""Made-up secrets, built from a seed, and the forms in which they turn up."""

import base64
import json
import random
import re
import string
import textwrap
from urllib.parse import quote, quote_plus, unquote

_ALPHABETS = {
    "a": string.ascii_letters + string.digits,
    "u": string.ascii_letters + string.digits + "-_",
    "b": string.ascii_letters + string.digits + "+/",
    "h": "0123456789abcdef",
    "l": string.ascii_lowercase + string.digits,
    "C": string.ascii_uppercase + "234567",
    "d": string.digits,
}

# `{a36}` is 36 letters and digits. These are known by their shape alone.
SHAPES = """
sk-ant-api03-{u93}AA sk-ant-oat01-{u95} sk-ant-api03-{a40} sk-proj-{u120} sk-{a48} sk-{h32} sk-or-v1-{h64}
ghp_{a36} gho_{a36} ghs_{a36} github_pat_{a22}_{a59} glpat-{u20} glrt-{u20} AKIA{C16} ASIA{C16} AIza{u35}
ya29.{a90} GOCSPX-{u28} xoxb-{d12}-{d13}-{a24} xoxp-{d12}-{d12}-{d13}-{h32} xapp-1-A{C10}-{d13}-{h64}
sk_live_{a24} rk_live_{a99} whsec_{a32} SG.{u22}.{a43} SK{h32} key-{h32} {h32}-us12 xkeysib-{h64}-{a16}
npm_{a36} pypi-AgEIcHlwaS5vcmc{u70} rubygems_{h48} dckr_pat_{u27} hf_{a34} gsk_{a52} xai-{a80} pplx-{a48}
r8_{a37} nvapi-{u64} tvly-{a32} lsv2_pt_{h32}_{h10} dop_v1_{h64} shpat_{h32} sq0atp-{u22} dapi{h32}
dp.pt.{a43} hvs.{u90} pul-{h40} lin_api_{a40} ntn_{d11}{a35} figd_{u40} PMAK-{h24}-{h34} ATATT3{a180}
glsa_{a32}_{h8} sntryu_{h64} NRAK-{C27} sbp_{h40} nfp_{a36} tskey-auth-k{a11}-{a32} AGE-SECRET-KEY-1{C58}
{d10}:AA{u33} M{a23}.{a6}.{a38} eyJhbGciOiJIUzI1NiJ9.eyJzdWIi{a30}.{a43} pnu_{a36} bkua_{l40} CLOJARS_{l60}
fo1_{u43} {a3}8Q~{a34} cio{a32} acme_live_{a48}
""".split()  # noqa: SIM905

# These are known by where they stand.
PLACES = [
    ("aws_secret_access_key = %s", "{b40}"),
    ("export INTERNAL_API_KEY=%s", "{a32}"),
    ("SECRET_KEY_BASE=%s", "{h64}"),
    ("DB_PASSWORD=%s", "Xk{a6}!{a5}"),
    ("DB_PASSWORD='%s'", 'p{a5}$(x)"{a4}&/'),
    ("  password: %s", "V{l11}7"),
    ('{"clientSecret": "%s"}', "{a20}~{a12}"),
    ('const apiKey = "%s";', "{h32}"),
    ('api_key: str = "%s"', "{a28}"),
    ("HEROKU_API_KEY=%s", "{h8}-{h4}-{h4}-{h4}-{h12}"),
    ("//registry.example.org/:_authToken=%s", "{a36}"),
    ("postgres://app:%s@db.internal:5432/app", "{a14}"),
    ("redis://:%s@cache:6379/0", "{a10}%40{a6}"),
    ("mongodb+srv://app:%s@cluster0.example.net/db", "{a16}"),
    ("Server=db;User Id=sa;Password=%s;Encrypt=true", "Q{a10}#4"),
    ("AccountName=files;AccountKey=%s;EndpointSuffix=core.windows.net", "{b86}=="),
    ("https://api.example.org/v1?access_token=%s&page=2", "{a30}"),
    ("Authorization: Bearer %s", "{a40}"),
    ("curl -H 'X-Api-Key: %s' localhost", "{a32}"),
    ("curl -u deploy:%s localhost", "{a18}"),
    ("deploy --token %s --yes", "{a32}"),
    ("machine example.org login me password %s", "{a15}9"),
    ("The API key is %s, so use that.", "{a32}"),
    ("define('DB_PASSWORD', '%s');", "Kx{a10}9"),
    ("- name: API_TOKEN\n  value: %s", "{a30}"),
    ("ENV NPM_TOKEN %s", "{a30}"),
    ("mysql -u root -p%s shop", "{a15}9"),
    ("https://%s@git.example.org/shop.git", "{h40}"),
    ("Cookie: theme=dark; sessionid=%s", "{l32}"),
    ("<password>%s</password>", "{a15}9"),
    ("https://hooks.slack.com/services/%s", "T{C8}/B{C10}/{a24}"),
    ("spring.datasource.password=%s", "Tr0ub4dor{d3}!"),
    ("DB_PASSWORD=%s", "Q{a5}({a6}7)"),
    ('<add key="ApiKey" value="%s" />', "{a32}"),
    ("const secret = process.env.JWT_SECRET || '%s';", "{a32}"),
    ("aws configure set aws_secret_access_key %s", "{b40}"),
    ("app:%s@tcp(db:3306)/shop", "{a16}"),
    ("mysql://app:%s@db/shop", "K{a5}/{a8}"),
    ("DRIVER=pg;UID=sa;PWD=%s;", "{a15}9"),
    ("docker login -u bob -p %s registry.example.org", "{a15}9"),
    ("redis-cli -h cache -a %s ping", "{a15}9"),
    ("CREATE USER app WITH PASSWORD '%s';", "blue-otter-{d4}"),
    ("db.internal:5432:shop:app:%s", "{a16}"),
    ('variable "db_password" {\n  default = "%s"\n}', "{a14}42"),
    ("api_token: >-\n  %s", "{h40}"),
    ("kind: Secret\ndata:\n  user: YWRtaW4=\n  billing: %s\ntype: Opaque", "{b31}="),
    ('dataSource.setPassword("%s");', "Winter{d4}!"),
    ("requests.get(url, auth=('bob', '%s'))", "{a15}9"),
    ('API_KEY = (\n    "%s"\n)', "{a40}"),
    ("Here is the token for the staging API:\n```\n%s\n```", "{a40}"),
    ("| API key | `%s` |", "{a32}"),
]


def made_up(shape, seed=0):
    chance = random.Random(f"{shape}{seed}")
    return re.sub(r"\{(\w)(\d+)\}", lambda m: "".join(chance.choices(_ALPHABETS[m[1]], k=int(m[2]))), shape)


def planted(seed=0):
    """Pairs of a text and the secret in it."""
    for template, shape in [*(("it is %s", shape) for shape in SHAPES), *PLACES]:
        secret = made_up(shape, seed)
        yield template % secret, secret


def key_lines(seed=0, size=1190):
    return textwrap.wrap(base64.b64encode(random.Random(seed).randbytes(size)).decode(), 64)


def pem(lines, label="RSA PRIVATE KEY"):
    return "\n".join([f"-----BEGIN {label}-----", *lines, f"-----END {label}-----", ""])


def _in_base64(before, encode=base64.b64encode):
    return lambda text: encode(f"{before}{text}\nDEBUG=true\n".encode()).decode()


FORMS = {
    "plain": lambda text: f"first\n{text}\nlast",
    "numbered": lambda text: "".join(f"{n:6}\t{line}\n" for n, line in enumerate(text.splitlines(), 8)),
    "json": lambda text: json.dumps({"output": f"first\n{text}\nlast"}),
    "json of php": lambda text: json.dumps(f"é\t{text}").replace("/", "\\/").replace("&", "\\u0026"),
    "json twice": lambda text: json.dumps(json.dumps({"output": f"first\n{text}\n"})),
    "url": lambda text: "next=" + quote(f"a\n{text}", safe=""),
    "form": lambda text: "body=" + quote_plus(f"a\n{text}"),
    "base64": _in_base64(""),
    "base64, shifted by one": _in_base64("\n"),
    "base64, shifted by two": _in_base64("a\n"),
    "base64 for urls": _in_base64("", base64.urlsafe_b64encode),
    "base64, wrapped": _in_base64(
        "# the settings of this project, line one\nPORT=8080\n", base64.encodebytes
    ),
}


def readings(text):
    """What a reader could still make of a redacted text."""
    yield from (text, unquote(text), text.replace("\\u0026", "&").replace("\\", ""))
    for run in re.findall(r"[\w+/-]{8,}", text.replace("\n", ""), re.ASCII):
        for shift in range(4):
            digits = run[shift:].replace("-", "+").replace("_", "/")
            yield base64.b64decode(digits[: len(digits) // 4 * 4]).decode("latin-1")


def leaks(secret, text):
    """Whether either end of the secret can be read in the text."""
    ends = (secret[:10] if len(secret) < 20 else secret[-20:-10], secret[-10:])
    return any(end in reading for reading in readings(text) for end in ends)
