import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar import jsonio
from sidecar.relay import request as decoder

texts = st.lists(
    st.sampled_from(["a", "\\", "ud83d", "🙂", "\ud83d ", " \ude00", "한", "\0", '"']), max_size=5
).map("".join)
values = st.recursive(
    texts | st.integers() | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
    max_leaves=12,
)


@given(history=st.lists(values, max_size=6), rest=st.dictionaries(texts, values, max_size=3))
def test_a_growing_history_decodes_and_encodes_as_plain_json_would(history, rest):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoder, "WHOLE_BYTES", 2)
        decode = decoder.Decoder().decode
        for length in range(len(history) + 1):
            request = rest | {"request": {"messages": history[:length]}}
            assert decode(json.dumps(request).encode()) == request
            assert json.loads(jsonio.dumps(request)) == request


def test_old_messages_are_not_decoded_again():
    messages = [{"content": f"{number} \ud83d " * 2000} for number in range(10)]
    decode = decoder.Decoder().decode
    first, second = (decode(json.dumps({"messages": messages[:end]}).encode())["messages"] for end in (8, 10))
    assert all(old is new for old, new in zip(first, second, strict=False))
