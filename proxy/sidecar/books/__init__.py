"""The books: what each exchange cost, by the provider's count, and what it would have cost without us.

The relay tells them of every exchange, and asks them before each whether the budgets allow it.

    sizes      the agent's request and ours, in tokens
    accounts   from those and the provider's count: the saving, and the cause of a cache miss
    stories    what was said, for `sidecar show`
    budget     the caps        quota   the providers' windows        export   OpenTelemetry
"""

import functools
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import trio

from sidecar import logs, prices, redaction
from sidecar.bill import Bill
from sidecar.books import accounts, quota, stories
from sidecar.books.accounts import Comparison, Measured, Shares
from sidecar.books.budget import Budget, caps_of
from sidecar.books.sizes import Sizes, guess
from sidecar.conversation import Usage, View
from sidecar.dialects.base import Dialect
from sidecar.errors import Refused, SidecarError, StateError
from sidecar.features.base import Exchange, Request
from sidecar.jsonio import Json
from sidecar.ledger import kept, spending, story, usage
from sidecar.ledger.story import Story
from sidecar.ledger.usage import Account, Entry, Total
from sidecar.run import Run
from sidecar.settings import Settings
from sidecar.todos import Todo, Todos

if TYPE_CHECKING:
    from sidecar.books.export import Export

MAX_CONVERSATIONS = 32  # whose last request is remembered
MAX_UNSAVED = 10_000  # bookings that wait for a ledger which cannot be written to
PAYMENT_REQUIRED = 402


class Sent(NamedTuple):
    """A request of the agent's, and what went to the provider for it."""

    dialect: Dialect
    own: Json
    body: Json
    notes: list[tuple[str, str]]


@dataclass(slots=True)
class _Job:
    """All that is needed of the turns is in it, as they may have changed by the time that it is done."""

    request: Request
    exchange: Exchange
    sent: Sent | None
    sizes: Sizes = field(default_factory=Sizes)
    shares: tuple[Counter[str], Counter[str]] | None = None
    story: Story | None = None
    todos: list[Todo] | None = None


class _Shown(View):
    todos: list[Todo] = []  # noqa: RUF012 (replaced, never changed)


class Books:
    """Those of one run. The sums are done on a worker thread, once the agent has its reply."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._budget = Budget()
        self._jobs: deque[_Job] = deque()
        self._working, self._looking_up = trio.Lock(), threading.Lock()
        self._latest: dict[str, Measured] = {}
        self._unsaved: deque[tuple[usage.Request, list[Total]]] = deque(maxlen=MAX_UNSAVED)
        self._spent = 0.0  # since this process began
        self._has_loop = False
        self._exports: dict[str, Export | None] = {"off": None}
        self._strict = functools.lru_cache(8)(self._strict_redactor)

    async def admit(self, request: Request) -> str | None:
        """Before each round. Returns a last reply for the agent if a budget forbids it."""
        self._has_loop |= request.purpose == "loop"
        if not caps_of(request):
            if self._run.background and not prices.is_current(self._at_hand(request), time.time()):
                self._run.background.start_soon(self._look_up, request)
            return None
        card = await self._look_up(request)
        if not (card and card.rates):
            notice = f"no price is known for {request.model}, so budgets count only what its provider states"
            self._run.notify(notice, again_at_exit=True)
        spent = await self._spending()
        if request.purpose == "side" and self._has_loop:  # such as a title: the work may well be finished
            if self._budget.reached(request, spent):
                raise Refused("a budget is used up", PAYMENT_REQUIRED)
            return None
        if (reason := await self._budget.objection(request, spent)) is None:
            return None
        request.audit("budget", reason=reason)
        last_words = self._run.end("budget", reason)
        if request.purpose != "loop":  # the agent would take any reply for its summary
            raise Refused(reason, PAYMENT_REQUIRED)
        return last_words

    async def may_spend(self, request: Request) -> bool:
        """For a request that the sidecar starts. Nobody is asked."""
        return not caps_of(request) or not self._budget.reached(request, await self._spending())

    def replied(self, request: Request, exchange: Exchange, sent: Sent | None = None) -> None:
        """`sent` is None for a request that the sidecar started."""
        self._jobs.append(job := _Job(request, exchange, sent))
        try:
            self._take_down(job)
        except Exception as error:  # its cost is still booked
            self._crashed(error)

    def _take_down(self, job: _Job) -> None:
        request, exchange, sent, conversation = job.request, job.exchange, job.sent, job.request.conversation
        if sent and exchange.reply:
            is_own = exchange.cause == "agent"
            job.sizes = conversation.view(Sizes)
            job.story = stories.draft(request, exchange.reply, sent.notes, is_first_round=is_own)
            job.shares = conversation.view(Shares, conversation.offered).of(request) if is_own else None
            if (todos := conversation.view(Todos).items) != conversation.view(_Shown).todos:
                job.todos = conversation.view(_Shown).todos = todos
        elif exchange.reply and exchange.reply.text:
            job.story = Story(reply=exchange.reply.text)

    async def settle(self, request: Request) -> None:
        await self._catch_up()
        if caps_of(request):
            self._budget.reached(request, await self._spending())
        if export := self._exports.get(request.settings.otlp):
            await self._guarded(export.events, request)

    async def _catch_up(self) -> None:
        async with self._working:
            while self._jobs:
                if (otlp := self._jobs[0].request.settings.otlp) not in self._exports:
                    await self._guarded(self._start_export, otlp)
                await self._guarded(self._book, self._jobs[0])
                self._jobs.popleft()

    async def _guarded[T](self, work: Callable[[T], None], argument: T) -> None:
        try:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(work, argument)
        except SidecarError as error:
            self._run.notify(str(error))
        except Exception as error:
            self._crashed(error)

    def _crashed(self, error: Exception) -> None:
        logs.crash("books", error)
        self._run.notify(f"the books are incomplete after an error: {type(error).__name__}")

    async def _spending(self) -> dict[str, float]:
        """The ledger has other runs' part of the day, and this run's from before a restart of the proxy."""
        await self._catch_up()

        def read() -> dict[str, float]:
            ledger, unsaved = (
                self._run.ledger,
                sum(usage.bill_of(each).cost for _, each in list(self._unsaved)),
            )
            try:
                run, day = spending.of_run(ledger, self._run.registration.id), spending.of_today(ledger)
            except StateError:
                run = day = Bill()
            return {"budget": max(run.cost + unsaved, self._spent), "daily_budget": day.cost + unsaved}

        return await trio.to_thread.run_sync(read)

    async def _look_up(self, request: Request) -> prices.Card | None:
        look_up = functools.partial(self._card, request.model, request.host, time.time())
        return await trio.to_thread.run_sync(look_up, abandon_on_cancel=True)

    def _at_hand(self, request: Request) -> prices.Card | None:
        return prices.CARDS.get((request.model, request.host))

    # The rest runs on a worker thread.

    def _card(self, model: str, host: str, at: float) -> prices.Card | None:
        """From memory, else the ledger, else another process. An old one serves if that fails."""
        ledger, key = self._run.ledger, ascii((model, host))
        with self._looking_up:
            card = prices.CARDS.get((model, host))
            if not prices.is_current(card, at):
                with suppress(StateError, ValueError):
                    card = msgspec.convert(kept.get(ledger, "prices", key), prices.Card)
            if not prices.is_current(card, at):
                with suppress(StateError, OSError, ValueError):
                    card = prices.card_from_another_process(model, host, at)
                    kept.put(ledger, "prices", key, msgspec.to_builtins(card))
            if card:
                prices.CARDS[model, host] = card
            return card

    def _book(self, job: _Job) -> None:
        request, exchange, ledger = job.request, job.exchange, self._run.ledger
        counted, entries = self._entries(job)
        totals = self._priced(job, counted, entries)
        bill = usage.bill_of(totals)
        self._spent += bill.cost
        booked = usage.Request(
            at=exchange.started,
            conversation=request.conversation.id,
            host=request.host,
            model=counted.model or exchange.model,
            cause=exchange.cause,
            status=exchange.status,
            first_token_seconds=exchange.first_token_seconds,
            seconds=exchange.seconds,
            miss=next((entry.name for entry in entries if entry.book == "missed"), ""),
            usage=counted,
            saved=usage.sum_of(entry.tokens for entry in entries if entry.book == "saved"),
            bill=bill,
            run=self._run.registration.id,
            role="side" if request.purpose == "side" else "subagent" if request.is_subagent else "main",
        )
        with suppress(SidecarError):  # its cost matters more, and a broken ledger is reported next
            booked = booked._replace(story=self._keep_story(job))
        self._unsaved.append((booked, totals))
        if export := self._exports.get(request.settings.otlp):
            export.exchange(request, booked)
        while self._unsaved:
            usage.record(ledger, *self._unsaved[0])
            self._unsaved.popleft()
        if windows := quota.windows(exchange.headers, exchange.started):
            usage.record_quota(ledger, request.host, windows)
        if job.todos is not None:
            kept.put(ledger, usage.TODOS, request.conversation.id, job.todos)

    def _entries(self, job: _Job) -> tuple[Usage, list[Entry]]:
        request, exchange, counted = job.request, job.exchange, job.exchange.usage
        id, entries = request.conversation.id, list[Entry]()
        before = self._latest.get(id)
        if exchange.status >= 300:
            return counted, []
        if job.sent and (job.shares or not counted.prompt):
            now = _measured(job, job.sent)
            if not counted.prompt:
                counted = self._estimate(job, now)
            elif job.shares:
                comparison = Comparison(now, before, request.last_usage, request.idle_seconds or 0)
                entries += comparison.entries(*job.shares)
                self._latest.pop(id, None)
                self._latest[id] = now
                if len(self._latest) > MAX_CONVERSATIONS:
                    del self._latest[next(iter(self._latest))]
        if exchange.cause == accounts.PING and before:
            before.was_pinged = True
        if feature := accounts.feature_behind(exchange.cause, request.conversation.offered):
            entries.append(Entry("saved", feature, usage.difference(Usage(), counted)))
        return counted, [Entry("spent", exchange.cause, counted), *entries]

    def _estimate(self, job: _Job, now: Measured) -> Usage:
        """For a reply that was cut before its count, or a server that gives none. Neither is free."""
        reply, last, prompt = job.exchange.reply, job.request.last_usage, now.sent.tokens()
        read = min(last.prompt, prompt) if last and last.prompt > last.input else 0
        output = guess(reply.text + "".join(str(call.args) for call in reply.calls)) if reply else 0
        return replace(job.exchange.usage, input=prompt - read, cache_read=read, output=output)

    def _priced(self, job: _Job, counted: Usage, entries: list[Entry]) -> list[Total]:
        request, at = job.request, job.exchange.started

        def totals(model: str, tokens: Usage, entries: list[Entry], requests: int) -> list[Total]:
            card = self._card(model, request.host, at)
            price = card.price(at, tokens.prompt, tokens.tier) if card else None
            account = Account(
                day=time.strftime("%Y-%m-%d", time.localtime(at)),
                project=str(request.project or "").encode(errors="replace").decode(),
                agent=request.agent,
                variant=request.settings.variant,
                host=request.host,
                model=model.encode(errors="replace").decode(),
                band=usage.band_of(tokens.prompt),
            )
            cost = card.cost(at, tokens) if card else tokens.usd
            if counted.usd is not None and not requests:  # it is in what the provider has stated
                cost = 0.0
            return [
                Total(
                    account,
                    entry,
                    requests,
                    cost if entry.book == "spent" else price and price.of(entry.tokens),
                )
                for entry in entries
            ]

        model = counted.model or job.exchange.model
        found = totals(model, counted, entries, 1) if entries else []
        for other, tokens in counted.others:
            found += totals(other or model, tokens, [Entry("spent", job.exchange.cause, tokens)], 0)
        return found

    def _keep_story(self, job: _Job) -> str | None:
        if job.story is None:
            return None
        request, is_on = job.request, job.request.settings.secrets == "on"
        redact = request.redact if is_on else self._strict(request.project, request.settings)
        safe = stories.made_safe(job.story, redact, was_redacted=is_on)
        return story.put(self._run.ledger, request.conversation.id, safe)

    def _strict_redactor(self, project: Path | None, settings: Settings) -> Callable[[str], str]:
        """What the user lets a provider see is still not written to disk."""
        return redaction.redactor(self._run.env, project, msgspec.structs.replace(settings, secrets="on"))

    def _start_export(self, otlp: str) -> None:
        self._exports[otlp] = None
        try:
            from sidecar.books.export import Export
        except ImportError:
            raise SidecarError("nothing is exported: `otlp` needs agent-sidecar[otlp] installed") from None
        self._exports[otlp] = Export(
            self._run, otlp, trio.from_thread.run_sync(trio.lowlevel.current_trio_token)
        )


def _measured(job: _Job, sent: Sent) -> Measured:
    request, changes, counted = job.request, job.request.changes, job.exchange.usage
    keeps = prices.bills_old_reasoning(request.model)
    own, ours = job.sizes.measure(sent.dialect, (sent.own, sent.body), keeps)
    if counted.prompt:
        own.scale = ours.scale = ours.scale_to(counted.prompt)
    return Measured(
        own=own,
        sent=ours,
        usage=counted,
        model=request.model,
        started=job.exchange.started,
        is_marked=request.dialect == "anthropic",
        lifetime=request.cache_seconds,
        sent_lifetime=sent.dialect.cache_seconds(sent.body),
        is_revised=changes.rewrites,
    )
