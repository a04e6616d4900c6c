"""The log: structlog JSON lines in the state folder, never on the agent's screen."""

import logging
import logging.handlers
import sys
import traceback
from pathlib import Path

import structlog

from sidecar import paths

MAX_LOG_BYTES = 5_000_000
log: structlog.typing.FilteringBoundLogger = structlog.get_logger()


def configure(*, to_journal: bool = False) -> None:
    logging.raiseExceptions = False  # a full disk must not put a traceback on the screen
    # Libraries log URLs and bodies, which can hold keys: only our own lines are kept.
    logging.getLogger().addHandler(logging.NullHandler())
    ours, file = logging.getLogger("sidecar"), paths.state_dir() / "sidecar.log"
    ours.handlers = [
        logging.handlers.RotatingFileHandler(file, maxBytes=MAX_LOG_BYTES, backupCount=1, delay=True)
    ]
    if to_journal:
        ours.addHandler(logging.StreamHandler(sys.stderr))
    ours.propagate = False
    ours.setLevel(logging.INFO)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.JSONRenderer(),
        ],
        logger_factory=lambda *_: logging.getLogger("sidecar"),
        cache_logger_on_first_use=True,
    )


def silence() -> None:
    """For a command that runs the features on something that is not happening."""
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))


def crash(what: str, error: BaseException) -> None:
    """Log where an error came from. Its message may quote a secret, so only its type is kept."""
    frames = traceback.extract_tb(error.__traceback__)[-6:]
    where = [f"{Path(frame.filename).name}:{frame.lineno} {frame.name}" for frame in frames]
    cause = {"cause": str(error)} if isinstance(error, ImportError) else {}
    log.error("crash", what=what, error=type(error).__name__, where=where, **cause)
