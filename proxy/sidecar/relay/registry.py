"""The features, in the order in which their hooks are called."""

from sidecar.features.base import Feature
from sidecar.features.compaction import Compaction
from sidecar.features.effort import Effort
from sidecar.features.gate import Gate
from sidecar.features.guard import Guard
from sidecar.features.memory import Memory
from sidecar.features.optimizer import Optimizer
from sidecar.features.overlays import Overlays
from sidecar.features.person import PersonTools
from sidecar.features.recall import Recall
from sidecar.features.receipts import Receipts
from sidecar.features.rewrite import Rewrite
from sidecar.features.routing import Routing
from sidecar.features.scratch import Scratch
from sidecar.features.secrets import Secrets
from sidecar.features.shrink import Shrink
from sidecar.features.skills import Skills
from sidecar.features.title import Title
from sidecar.shell.wire import ShellSeam
from sidecar.toolbox.wire import Toolbox

# Secrets are put back before the guard judges a call, and a command is rewritten only after both.
FEATURES: list[type[Feature]] = [
    Secrets,
    Guard,
    PersonTools,
    Rewrite,
    ShellSeam,
    Optimizer,
    Overlays,
    Scratch,
    Effort,
    Title,
    Memory,
    Skills,
    Routing,
    Shrink,
    Recall,
    Compaction,
    Gate,
    Toolbox,
    Receipts,
]
