"""Every log's bills, added up by agent."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import trio

from sidecar.errors import SidecarError
from sidecar.ledger.store import Ledger
from sidecar.registration import Registration
from sidecar.replay import files, simulate
from sidecar.replay.log import Log
from sidecar.replay.simulate import Bill
from sidecar.run import Run


@dataclass(slots=True)
class Sum:
    conversations: int = 0
    requests: int = 0
    prompt_tokens: int = 0
    saved_tokens: int = 0
    cost_usd: float | None = None  # None where no model's price is known
    saved_usd: float | None = None

    @property
    def with_sidecar_usd(self) -> float | None:
        return None if self.cost_usd is None else self.cost_usd - (self.saved_usd or 0)

    @property
    def saved_share(self) -> float | None:
        return (self.saved_usd or 0) / self.cost_usd if self.cost_usd else None

    def add(self, bills: list[Bill]) -> None:
        """One conversation: its logged figures, less the share that the simulation saved."""
        self.conversations += 1
        self.requests += len(bills)
        prompt = sum(bill.logged.prompt for bill in bills)
        self.prompt_tokens += prompt
        self.saved_tokens += round(
            prompt * _share_saved((bill.direct.prompt, bill.proxied.prompt) for bill in bills)
        )
        if priced := [(bill, bill.price) for bill in bills if bill.price]:
            cost = sum(price.of(bill.logged) for bill, price in priced)
            share = _share_saved((price.of(bill.direct), price.of(bill.proxied)) for bill, price in priced)
            self.cost_usd, self.saved_usd = (self.cost_usd or 0) + cost, (self.saved_usd or 0) + cost * share


@dataclass(slots=True)
class Totals:
    total: Sum = field(default_factory=Sum)
    by_agent: dict[str, Sum] = field(default_factory=lambda: defaultdict(Sum))
    broken_lines: int = 0
    other_lines: int = 0
    unpriced_models: set[str] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)


async def totals_of(paths: list[Path], on_done: Callable[[Path], None]) -> Totals:
    totals = Totals()
    billed: set[tuple[str, float]] = set()
    async with trio.open_nursery() as nursery:
        for path in paths:
            try:
                for log in files.read(path):
                    run = Run(Registration(token="", env={}), Ledger(None), nursery)
                    await _add(totals, log, run, billed)
                    run.ledger.close()
            except SidecarError as error:
                totals.problems.append(str(error))
            on_done(path)
    return totals


async def _add(totals: Totals, log: Log, run: Run, billed: set[tuple[str, float]]) -> None:
    """A session that is resumed or forked may copy earlier replies into its own log: those count once."""
    totals.broken_lines += log.broken_lines
    totals.other_lines += log.other_lines
    for steps in filter(None, log.conversations):
        bills = [
            bill
            async for bill in simulate.bills(run, log.agent, steps)
            if (bill.step.id, bill.step.at) not in billed
        ]
        if bills:
            totals.total.add(bills)
            totals.by_agent[log.agent].add(bills)
            totals.unpriced_models.update(
                bill.step.model or "(unnamed)" for bill in bills if bill.price is None
            )
        billed.update((step.id, step.at) for step in steps if step.id and step.at)


def _share_saved(pairs: Iterable[tuple[float, float]]) -> float:
    direct, proxied = map(sum, zip(*pairs, strict=True))
    return 1 - float(proxied / direct) if direct else 0.0
