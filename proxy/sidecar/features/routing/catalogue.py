"""The user's own models, from models.toml in the config folder. The sidecar ships no names and no scores."""

from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta

from sidecar import paths
from sidecar.errors import SettingsError
from sidecar.policy import read_typed

Role = Literal["smol", "fast", "task", "judge", "smart", "slow", "advisor", "plan"]
ROLES: tuple[Role, ...] = get_args(Role)
Percent = Annotated[float, Meta(ge=0, le=100)]


class Model(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    key: Annotated[str, Meta(min_length=1)]  # provider/model, as the agent takes it
    roles: tuple[Role, ...] = ROLES
    thinking: Literal["off", "low", "medium", "high", "xhigh", "max"] = "off"
    billing: Literal["metered", "subscription", "shared_pool"] = "metered"
    quota_host: str = ""  # whose quota windows count; by default, the host that last served this model
    load: Annotated[float, Meta(ge=0)] | None = None  # of a shared pool, in percent
    benchmark_model: str = ""
    benchmark_effort: str = ""  # a feed's name for the effort that the user takes to be the same
    base_url: str = ""  # for `models bench`
    key_variable: str = ""

    @property
    def provider(self) -> str:
        return self.key.partition("/")[0] if "/" in self.key else ""

    @property
    def name(self) -> str:
        """As it appears in requests."""
        return self.key.split("/", 1)[-1]


class Catalogue(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    model: tuple[Model, ...] = ()
    benchmark: str = ""  # a URL, or a file beside the catalogue
    quota_floor: Percent = 5


def file() -> Path:
    return paths.config_dir() / "models.toml"


def load() -> Catalogue:
    catalogue = read_typed(file(), Catalogue) if file().exists() else Catalogue()
    if any(model.key != model.key.strip() or not model.name for model in catalogue.model):
        raise SettingsError(f'{file()}: a key looks like "provider/model", with no spaces around it')
    return catalogue
