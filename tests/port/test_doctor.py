import json

import pytest

from support.port import tcp_server, unused_port
from support.provider import Http


@pytest.fixture
def doctor(workspace):
    def doctor(**env):
        with unused_port() as port:
            pass
        done = workspace.sidecar("doctor", "--json", env={"SIDECAR_PORT": str(port), **env})
        report = json.loads(done.stdout)
        assert done.returncode == (not report["ok"])
        assert all(check["fix"] for check in report["checks"] if check["status"] != "ok")
        return {check["name"]: check for check in report["checks"]}

    workspace.env["PATH"] = str(workspace.bin)  # no agent of whoever runs the tests is started
    return doctor


def failures(checks):
    return {name for name, check in checks.items() if check["status"] == "fail"}


def test_a_sound_set_up(doctor, workspace, provider):
    workspace.add_rtk()
    workspace.add_program("pi", "echo 1.2.3")
    provider.routes["/v1/systemone"] = lambda _: Http(200, {"answers": {"greets": {"noul": 0.9}}})
    checks = doctor(TYPESAFE_API_KEY="dummy", OPENAI_BASE_URL="http://gpu.lan:8000/v1")
    assert not failures(checks)
    assert {checks[name]["status"] for name in ("settings", "state", "ca", "port", "rtk", "jev", "pi")} == {
        "ok"
    }
    assert {checks[name]["status"] for name in ("engram", "omp")} == {"note"}
    assert "1.2.3" in checks["pi"]["detail"]
    assert "gpu.lan:8000" in checks["pi"]["detail"]


def test_what_is_optional_says_so_and_names_its_fix(doctor):
    checks = doctor(SIDECAR_BROWSER="off")
    assert all("optional" in checks[name]["detail"] for name in ("rtk", "jev", "engram"))
    assert checks["tool image_gen"]["fix"] == "set OPENAI_API_KEY"
    assert checks["tool browser"]["detail"] == "not offered: the browser setting is off"


def test_each_fault_is_found_beside_the_others(doctor, workspace, provider):
    workspace.add_program("rtk", "echo Rust Type Kit")
    workspace.add_program("omp", "echo bun: not found; exit 127")
    provider.routes["/v1/systemone"] = lambda _: Http(401, {})
    with tcp_server(lambda _: None) as port:
        checks = doctor(TYPESAFE_API_KEY="dummy", SIDECAR_PORT=str(port), XDG_STATE_HOME="/dev/null/state")
    assert failures(checks) == {"rtk", "omp", "jev", "port", "state"}


def test_a_password_that_breaks_the_proxys_url_is_found_and_not_shown(doctor):
    checks = doctor(HTTPS_PROXY="http://me:open#sesame@proxy.test:3128")
    assert failures(checks) == {"upstream"}
    assert "sesame" not in str(checks)


def test_a_bad_setting_and_a_missing_bundle(doctor):
    checks = doctor(SIDECAR_HOSTS="a b", SSL_CERT_FILE="/missing.pem")
    assert failures(checks) == {"settings", "ca"}
