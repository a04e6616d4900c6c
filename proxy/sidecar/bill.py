"""The one figure: what was spent, what was saved and what safety cost. Every report adds it up here."""

from collections.abc import Iterable

SAFETY = frozenset({"guard", "gate", "loops", "review", "secrets", "undo"})  # as the books name them


class Bill:
    """In dollars. Without the sidecar, the cost would have been `cost + saved - safety`."""

    __slots__ = ("cost", "requests", "safety", "saved", "unpriced", "unpriced_requests")

    def __init__(
        self, requests: int = 0, cost: float = 0, saved: float = 0, safety: float = 0, unpriced: str = ""
    ) -> None:
        """`unpriced` names the model of these requests, if it has no known price."""
        self.requests, self.cost, self.safety = requests, cost, safety
        self.saved = saved  # net of all that the sidecar added, but for safety
        self.unpriced = {unpriced} if unpriced else set[str]()
        self.unpriced_requests = requests if unpriced else 0

    @classmethod
    def sum(cls, bills: Iterable["Bill"]) -> "Bill":
        total = cls()
        for bill in bills:
            for name in ("requests", "unpriced_requests", "cost", "saved", "safety"):
                setattr(total, name, getattr(total, name) + getattr(bill, name))
            total.unpriced |= bill.unpriced
        return total

    def enter(self, book: str, name: str, model: str, requests: int, usd: float | None) -> None:
        """Take in an entry of the books."""
        if book == "spent":
            self.requests += requests
            self.cost += usd or 0
            if usd is None:
                self.unpriced.add(model or "(unnamed)")
                self.unpriced_requests += requests
        elif book == "saved" and name in SAFETY:
            self.safety -= usd or 0
        elif book == "saved":
            self.saved += usd or 0

    @property
    def is_known(self) -> bool:
        return not self.requests or self.unpriced_requests < self.requests

    @property
    def saved_share(self) -> float | None:
        """Of what the cost would have been."""
        direct = self.cost + self.saved - self.safety
        return self.saved / direct if direct > 0 else None

    def shown(self, amount: float, digits: int = 2) -> str:
        return dollars(amount if self.is_known else None, digits)

    def as_json(self) -> dict[str, int | float | None]:
        figures = {"cost_usd": self.cost, "saved_usd": self.saved, "safety_usd": self.safety}
        rounded = {name: round(usd, 6) + 0.0 if self.is_known else None for name, usd in figures.items()}
        return {**rounded, "requests": self.requests, "unpriced_requests": self.unpriced_requests}

    def __str__(self) -> str:
        """What is zero is left out."""
        saving = "saved" if self.saved > 0 else "of it overhead"
        figures = [(self.cost, "spent"), (self.saved, saving), (self.safety, "for safety")]
        parts = [f"{dollars(abs(usd))} {what}" for usd, what in figures if round(usd, 4)]
        if self.unpriced:
            parts.append(f"no price known for {', '.join(sorted(self.unpriced))}")
        return ", ".join(parts)


def dollars(amount: float | None, digits: int = 2) -> str:
    """Less than a cent gets more digits, so that it does not read as nothing."""
    if amount is None:
        return "unknown"
    digits = 4 if 0 < abs(amount) < 0.01 else digits
    return f"{'-' if round(amount, digits) < 0 else ''}${abs(amount):,.{digits}f}"
