import subprocess
import sys

from hypothesis import given
from hypothesis import strategies as st

from sidecar import paths
from sidecar.ledger import audit
from sidecar.ledger.store import Ledger, pack, unpack

WRITER = """
from sidecar.ledger import audit, store
store.LOCK_WAIT_SECONDS = 60
ledger = store.Ledger.default()
for number in range(100):
    audit.add(ledger, None, "test", {"number": number})
"""


def test_several_first_runs_share_one_private_ledger():
    writers = [subprocess.Popen([sys.executable, "-c", WRITER]) for _ in range(4)]
    assert [writer.wait() for writer in writers] == [0] * 4
    assert len(audit.latest(Ledger.default(), 1000)) == 400
    assert not any(
        path.stat().st_mode & 0o077 for path in [paths.state_path(), *paths.state_path().iterdir()]
    )


@given(st.recursive(st.text(st.sampled_from('a"\\\n\0é🙂\ud83d')) | st.integers() | st.none(), st.lists))
def test_any_json_value_survives_packing(value):
    assert unpack(pack(value)) == value
