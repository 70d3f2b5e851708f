import json

import pytest

from cuemark.wire.growing import GrowingBodies


@pytest.mark.parametrize("style", [{}, {"separators": (",", ":"), "ensure_ascii": False}, {"indent": 1}])
@pytest.mark.parametrize("before", [{}, {"system": "x"}, {"schema": {"messages": [1]}}])
def test_it_gives_what_a_whole_parse_gives(style, before):
    bodies, messages = GrowingBodies(), []
    for turn in range(20):
        messages.append({"role": "user", "content": f'{turn} "messages": [ é, ] \\' * 200})
        if turn == 14:
            messages[2] = {"role": "user", "content": "edited"}
        for history in messages, messages[:-5], [*messages[:-1], messages[-1] | {"marker": 1}]:
            document = {**before, "messages": history, "tools": [turn]}
            assert list(bodies.parse(json.dumps(document, **style).encode()).items()) == list(
                document.items()
            )
    assert bodies.parse(json.dumps(document, **style).encode()[:-1]) is None


def test_earlier_messages_are_not_parsed_again():
    bodies, messages = GrowingBodies(), [{"content": "long " * 1000}] * 9
    first, second = (bodies.parse(json.dumps({"messages": messages[:end]}).encode()) for end in (8, 9))
    assert first["messages"][0] is second["messages"][0]
