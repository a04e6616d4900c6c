"""What each family of models accepts. The facts are in policies/models.toml."""

import functools
import re

import msgspec

from sidecar import policy


class Family(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    match: str = ""
    binds_history: bool = False
    keeps_reasoning: bool = False
    takes_cut_calls: bool = True
    loads_tools: bool = False
    efforts: tuple[str, ...] = ()
    budgets: dict[str, int] = {}


class _Families(msgspec.Struct, frozen=True):
    family: list[Family]


@functools.lru_cache(maxsize=256)
def family_of(model: str) -> Family:
    name = model.lower().replace(".", "-")
    families = policy.load("models.toml", _Families).family
    return next((family for family in families if re.search(family.match, name)), Family())


def are_kin(one: str, other: str) -> bool:
    """Whether two models have the same maker, as far as their names' first words tell."""
    return len({re.split("[^a-z]", name.lower().rpartition("/")[2])[0] for name in (one, other)}) == 1
