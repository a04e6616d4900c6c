import html
import json
import os
import re
import shlex

import pytest

from sidecar.conversation import Call
from sidecar.redaction import PATTERN, Redaction
from sidecar.settings import Settings
from support.planted import FORMS, key_lines, leaks, made_up, pem
from support.trees import write

VALUE = made_up("{l22}")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "value", [VALUE, "correct horse battery", 'p"a/s\\s&w0rd%41', "Zażółć-gęślą-7", "hunter2!x"]
)
def test_a_value_from_the_environment_is_hidden_in_every_form(start, form, value):
    redact = start({"DB_PASSWORD": value})
    sent = FORMS[form](f"it is {value}")
    assert "[SECRET:" in redact(sent)
    assert not leaks(value, redact(sent))


@pytest.mark.parametrize("value", ["Secret123!", "my-secret-token-12345", "hunter7", "83920174"])
def test_a_weak_password_is_still_the_users_own(start, value):
    assert value not in start({"DB_PASSWORD": value})(f"it is {value}.")


def test_a_short_password_is_not_found_inside_a_word(start):
    text = "commit 1fe9028f, order 9839201745"
    assert start({"DB_PASSWORD": "fe9028", "PIN_PASSWORD": "83920174"})(text) == text


@pytest.mark.parametrize("escape", [html.escape, lambda text: repr(text.encode()), shlex.quote, re.escape])
def test_a_value_as_programs_print_it(start, escape):
    value = "żółw's <Kq81> & co"
    assert "Kq81" not in start({"DB_PASSWORD": value})(escape(value))


def test_a_value_of_several_lines_and_one_with_no_telling_name(start, project):
    key = made_up("{h32}")
    (project / ".env").write_text(
        f'APP_SECRET="one Kq8 line\ntwo Zp4 line"\nMAPS={key}\nDOC_KEY=\'{{\n"a": 1\n}}\''
    )
    assert PATTERN.sub("#", start()(f'two Zp4 line, {key}, "a": 1')) == '#, #, "a": 1'


def test_ordinary_variables_and_dummy_keys_are_left_alone(start):
    env = {
        "PWD": "/home/dev/a1",
        "SSH_AUTH_SOCK": "/tmp/ssh-XXaB3d/agent.1",
        "GOOGLE_APPLICATION_CREDENTIALS": "keys/account.json",
        "GIT_AUTHOR_NAME": "Ada Lovelace-Byron",
        "TOKENIZERS_PARALLELISM": "false",
        "ANTHROPIC_API_KEY": "sk-ant-dummy",
        "OPENAI_API_KEY": "lm-studio",
        "GEMINI_API_KEY": "whatever",
        "AUTH_URL": "https://example.org/login",
        "SECRET_MANAGER_PROJECT": "shop-production-europe",
        "HOSTNAME": "runner-7d9f8b6c4-x2k9p",
        "BUILD_ID": made_up("{a24}"),
        "GITHUB_SHA": made_up("{h40}"),
    }
    text = " ".join([*env.values(), *(f"{name}={value}" for name, value in env.items())])
    assert start(env)(text) == text


def test_a_password_that_is_a_word_is_hidden_only_beside_its_name(start, project):
    (project / ".env").write_text("DB_PASSWORD=sunshine\n")
    assert start()("sunshine, DB_PASSWORD=sunshine").startswith("sunshine, DB_PASSWORD=[SECRET:")


@pytest.mark.parametrize(
    "content",
    [
        "API_KEY=%s",
        "\ufeffAPI_KEY=%s\r\nDEBUG=true\r\n",
        "DEBUG=true\rAPI_KEY=%s\r",
        'export API_KEY = "%s"  # from the dashboard\n',
        "\tapi_key='%s' \n",
        "API_KEY: %s\n",
        "My settings\n=====\nAPI_KEY=%s\n",
        'NAME="never closed\nAPI_KEY=%s\nOTHER="x"\n',
        "# API_KEY=%s\n",
        "API_KEY=“%s”\n",
        "API_KEY=%s\u00a0\n",
        "API_KEY=%s;\n",
        "DATABASE_URL=postgres://app:%s@db/app\n",
    ],
)
def test_env_files_as_people_type_them(start, project, content):
    (project / ".env").write_text(content % VALUE, newline="")
    assert VALUE not in start()(f"it is {VALUE}, DEBUG=true")
    assert start()("DEBUG=true") == "DEBUG=true"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("project/services/api/.env.local", "STRIPE_KEY=%s"),
        (".aws/credentials", "[default]\naws_secret_access_key = %s\n"),
        (".netrc", "machine example.org\n  login me\n  password %s\n"),
        (".npmrc", "//registry.example.org/:_authToken=%s\n"),
        (".pgpass", "db:5432:*:app:%s\n"),
        (".git-credentials", "https://me:%s@example.org\n"),
        (".vault-token", "%s\n"),
        (".config/gh/hosts.yml", "github.com:\n    oauth_token: %s\n"),
        (".docker/config.json", json.dumps({"auths": {"example.org": {"auth": "%s"}}})),
        (".pi/agent/auth.json", json.dumps({"openai": {"type": "api_key", "key": "%s"}})),
    ],
)
def test_the_usual_files(start, home, name, content):
    (home / name).parent.mkdir(parents=True, exist_ok=True)
    (home / name).write_text(content % VALUE)
    assert VALUE not in start()(f"it is {VALUE}")


def test_any_line_of_the_users_own_key(start, home):
    (home / ".ssh").mkdir()
    (home / ".ssh/id_rsa").write_text(pem(key_lines()))
    assert not leaks(key_lines()[9], start()(key_lines()[9]))


def test_templates_pipes_and_rubbish_give_nothing(start, project):
    (project / ".env.example").write_text(f"API_KEY={VALUE}")
    (project / ".env.binary").write_bytes(bytes(range(256)))
    os.mkfifo(project / ".env")
    assert start()(f"it is {VALUE}") == f"it is {VALUE}"


async def test_an_env_file_that_changes_during_the_run(home, project):
    secrets = Redaction({"HOME": str(home)})
    values = [made_up("{l22}", seed) for seed in range(3)]
    await secrets.ready(project, project, Settings())
    for value in values:
        (project / ".env").write_text(f"API_KEY={value}" + "\n" * values.index(value))
        await secrets.ready(project, project, Settings())
        assert value not in secrets.redactor(Settings())(f"it is {value}")
    assert values[0] not in secrets.redactor(Settings())(f"it was {values[0]}")


@pytest.mark.parametrize("name", ["a/b/c/d/e/.env", ".devcontainer/.env", "packages/599/.env.local"])
def test_an_env_file_however_deep_and_among_however_many(start, project, name):
    write(project, {f"packages/{number}/index.js": "" for number in range(600)} | {name: f"DBPASS={VALUE}"})
    assert VALUE not in start()(f"it is {VALUE}")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-8-sig"])
def test_an_env_file_that_windows_saved(start, project, encoding):
    (project / ".env").write_text("DB_PASSWORD='$unshine_valley'\r\n", encoding)
    assert "unshine" not in start()("it is $unshine_valley")


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("read", {"path": "../other/.env"}),
        ("bash", {"command": "cd ../other && ./show-config"}),
        ("bash", {"command": "cut -d= -f2 ~/other/.env"}),
    ],
)
async def test_one_outside_the_project_that_a_call_reads_or_works_beside(session, home, tool, args):
    write(home, {"other/.env": f"API_KEY={VALUE}"})
    assert VALUE not in session().redact.result_of(Call("1", tool, args), f"it is {VALUE}")


async def test_a_value_that_is_also_a_name_is_hidden_only_beside_its_own(session, project):
    lines = (
        "POSTGRES_PASSWORD=inventory-service\nSTORAGE_KEY=user_preferences\nADMIN_PASSWORD=shop_backend2\n"
    )
    write(project, {".env": lines, "inventory-service/a.py": "import shop_backend2\n"})
    now, text = session(), "ls inventory-service; grep -r user_preferences; import shop_backend2"
    assert await now.hide(text) == text
    hidden = await now.hide(lines)
    assert "inventory" not in hidden
    assert "backend" not in hidden
    assert await now.hide(text) == text
    assert (await now.judge("write", path=".env", content=hidden)).args["content"] == lines


@pytest.mark.parametrize(
    "line",
    [
        "SHOPPASS=@",
        "PASSCODE=@",
        "# DB_PASSWORD=@",
        "DB_PASSWORD_PROD=@",
        "DB_PASSWORD=${DB_PASSWORD:-@}",
        "BASIC_AUTH=admin:@",
        "NEO4J_AUTH=neo4j/@",
    ],
)
def test_a_password_under_a_rarer_name_or_inside_its_variable(start, project, line):
    (project / ".env~").write_text(line.replace("@", "sunny_meadow_horse"))
    assert "meadow" not in start()("it printed sunny_meadow_horse")


def test_a_password_that_is_the_name_of_a_service(start, project):
    (project / ".env").write_text("DB_PASSWORD=billing-worker\nREDIS_PASSWORD=sunny-meadow-horse\n")
    (project / "compose.yaml").write_text("services:\n  billing-worker:\n    command: a sunny-meadow-horse\n")
    assert start()("logs billing-worker") == "logs billing-worker"
    assert "meadow" not in start()("sunny-meadow-horse")
