"""What a project's serializer tidies is no secret."""

import pytest

from cuemark.cli.migrate.secrets import _hidden
from cuemark.wire.diff import Difference


@pytest.mark.parametrize("name", ["Ada", "REDACTED"])
def test_curly_quotes_get_no_redact_rule(name):
    kept, sent = f"Then I'll say that's fine, dear {name}", "Then I\u2019ll say that\u2019s fine, dear Ada"
    rules = [hidden.rule for hidden in _hidden(Difference("messages[0].content", kept, sent))]
    assert rules == ([] if name == "Ada" else [r"(?<= dear )\w{3}(?!\w)"])
