import signal
from types import SimpleNamespace

import pytest
import trio
import trio.testing

from sidecar.launch import link, supervisor
from sidecar.launch.link import Link
from support.requests import make_run


class Person:
    withdrawn = False

    async def approve(self, action, reason):
        if action == "slow":
            try:
                await trio.sleep_forever()
            finally:
                self.withdrawn = True
        return "run"


async def connect(nursery, terminal):
    run = make_run(in_terminal=True)
    ours, theirs = trio.testing.memory_stream_pair()
    nursery.start_soon(terminal.serve, ours)
    await nursery.start(link.serve, run, link.Channel(theirs))
    return run, theirs


async def test_the_last_state_is_complete(nursery):
    terminal = Link(None)
    run, _ = await connect(nursery, terminal)
    await trio.testing.wait_all_tasks_blocked()
    run.tally["stopped"] += 2
    run.title = "cut \ud83d\nhere"
    state = await terminal.finish()
    assert (state.tally, state.title) == ({"stopped": 2}, run.title)


async def test_a_restarted_proxy_has_the_state_before_it_serves(nursery):
    terminal = Link(None)
    first, stream = await connect(nursery, terminal)
    await terminal.override("mode", "read-only")
    await trio.testing.wait_all_tasks_blocked()
    assert first.overrides == {"mode": "read-only"}
    first.tally["stopped"], first.verdict = 2, "rejected"
    first.notify("no rtk")
    first.on_change()
    await trio.testing.wait_all_tasks_blocked()
    await stream.aclose()
    await trio.testing.wait_all_tasks_blocked()
    second, _ = await connect(nursery, terminal)
    assert second.overrides == {"mode": "read-only"}
    assert (second.tally, second.verdict, second.notices) == ({"stopped": 2}, "rejected", ["no rtk"])


async def test_a_cancelled_request_withdraws_its_question(nursery, autojump_clock):
    person = Person()
    run, _ = await connect(nursery, Link(person))
    with trio.move_on_after(1):
        await run.person.approve("slow", "")
    assert await run.person.approve("quick", "") == "run"
    assert person.withdrawn


async def test_the_service_asks_only_while_someone_is_attached(nursery, autojump_clock):
    approvers, run = link.Approvers(), make_run()
    approvers.add(run)
    assert run.person is None
    ours, theirs = trio.testing.memory_stream_pair()
    nursery.start_soon(approvers.attach, theirs)
    nursery.start_soon(Link(Person()).serve, ours)
    await trio.testing.wait_all_tasks_blocked()
    assert await run.person.approve("quick", "") == "run"

    async def leave():
        await trio.sleep(1)
        await ours.aclose()

    nursery.start_soon(leave)
    assert await run.person.approve("slow", "") is None
    assert run.person is None


async def test_a_headless_agent_that_outlasts_its_runs_ending_is_terminated(nursery, autojump_clock, capsys):
    terminal, signals = Link(None), []
    run, _ = await connect(nursery, terminal)
    nursery.start_soon(supervisor._follow_headless, SimpleNamespace(send_signal=signals.append), terminal)
    await trio.sleep(60)
    assert "$5 is spent" in run.end("budget", "$5 is spent")
    await trio.sleep(1)
    assert (capsys.readouterr().err, signals) == ("sidecar: $5 is spent\n", [])
    await trio.sleep(60)
    assert signals == [signal.SIGTERM, signal.SIGKILL]
    assert (await terminal.finish()).ending == ("budget", "$5 is spent")


@pytest.mark.parametrize(("seconds", "ending"), [(1, ("loop", "it repeats")), (60, None)])
async def test_in_a_terminal_an_ending_lapses_if_the_agent_stays(nursery, autojump_clock, seconds, ending):
    terminal = Link(None)
    run, _ = await connect(nursery, terminal)
    nursery.start_soon(supervisor._let_endings_lapse, terminal)
    await trio.sleep(1)
    run.end("loop", "it repeats")
    await trio.sleep(seconds)
    assert (await terminal.finish()).ending == run.ending == ending
