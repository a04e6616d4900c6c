"""The provider's history outlives the process and the settings that made it."""

from support.clients import CLIENTS
from support.provider import Think, shell
from support.scenes import assert_history_only_grows, log_line, long_log, made_up_key, recall

ALL_OFF = {f"SIDECAR_{key}": "off" for key in ("RTK", "SHRINK", "GATE", "MODE", "SCRATCH", "MEMORY")}


def test_every_dialect_goes_on_after_a_restart_with_features_off(workspace, provider):
    provider.binds = True
    workspace.add_rtk()
    requests = {}
    with workspace.running(env={"SIDECAR_CAVEMAN": "full"}) as env:
        for client in (kind(env, stream) for kind in CLIENTS for stream in (True, False)):
            provider.script(
                [Think(), shell("sudo id")], [Think(), shell("git status"), shell("./build")], "Built."
            )
            client.say(f"Build part {len(requests)}")
            client.answer(f"STRIPE_KEY={made_up_key()}", long_log())
            requests[client] = provider.requests[-3:]
    with workspace.running(env=ALL_OFF) as env:
        for client, before in requests.items():
            client.connect(env)
            provider.script([Think(), recall(lines="400")], "Found.")
            assert client.say("What was step 400?").text == "Found."
            assert provider.requests[-1].results[-1].text == f"{log_line(400)}\n"
            assert_history_only_grows(before + provider.requests[-2:])
    assert provider.refused == []
