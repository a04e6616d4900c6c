"""What the proxy is told about a run, or a shell. It holds keys, so it lives in memory only."""

import hashlib

import msgspec

from sidecar import jsonio


class Confinement(msgspec.Struct, frozen=True):
    writable: tuple[str, ...]
    read_only: tuple[str, ...]  # even where they lie inside the former
    needs_mounts: bool  # the agent has a sandbox of its own


class Registration(msgspec.Struct, kw_only=True):
    token: str
    env: dict[str, str]  # the user's own environment, before the sidecar changed it
    agent: str = "generic"  # a profile in policies/agents/
    folder: str | None = None  # where the agent starts; None under `sidecar env`, where it is not known
    private_folder: str | None = None  # ends with the run
    checks_commands: bool = True  # it may have allow or deny rules, so commands must reach it as written
    asks_before_writing: bool = True
    limits_reading: bool = True  # the agent may have rules about which files it reads
    rule_files: tuple[str, ...] = ()  # in a project that is not known yet, these may hold the agent's rules
    shell_wrapped: bool = False  # the agent's shell is `sidecar sh`
    in_terminal: bool = False  # a person can be asked
    terminal: str | None = None  # the device of a shell that `sidecar env` registered
    check: str | None = None  # `--check`
    require_accept: bool = False
    confinement: Confinement | None = None
    inside: str = ""  # the id of the run whose agent started this one
    outer_budget: tuple[str, float] | None = None  # the id and the cap of the outermost such run with one
    hosts: list[tuple[str, int | None]] = []  # the model hosts: a name, and a port unless it is any
    mixed_hosts: list[tuple[str, int | None]] = []  # those of them that may serve other things too
    authority: str = ""  # the CA's key and certificate
    expects_tls: bool = True  # worth loading TLS before the first connection asks for it
    agents_with_rules: tuple[str, ...] = ()  # others that it may start, whose requests name them

    def meet(self, sender: str) -> str:
        """Take note of the agent that a request names. Returns the one to treat it as."""
        if sender in self.agents_with_rules:
            self.checks_commands = self.asks_before_writing = self.limits_reading = True
        return sender if self.agent == "generic" else self.agent

    @property
    def id(self) -> str:
        """Names the run in the ledger, which must not hold its token. It starts with any outer run's."""
        return self.inside + hashlib.sha256(f"run {self.token}".encode()).hexdigest()[:32]

    def encode(self) -> bytes:
        return jsonio.dumps(msgspec.to_builtins(self))  # jsonio, as a variable need not be UTF-8

    @classmethod
    def decode(cls, data: bytes) -> "Registration":
        """Raises ValueError."""
        return msgspec.convert(jsonio.loads(data), cls)
