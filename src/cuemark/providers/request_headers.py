"""Which request headers count."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from functools import lru_cache

# Request headers are kept only when named here: any other may be a gateway's credential.
_CHANGES_ANSWER = re.compile(
    r"anthropic-version|extra-parameters|range|prefer|if-(none-)?match|x-amz-target|x-amzn-bedrock-.*"
    r"|x-goog-upload-(command|offset)|x-vertex-ai-llm-.*|(.*-)?(beta|model|provider|deployment|api-version)(-id)?"
)


@lru_cache(maxsize=256)
def _answer_changing(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(name for name in names if _CHANGES_ANSWER.fullmatch(name)))


def keyed(headers: Mapping[str, str], more: Collection[str] = ()) -> dict[str, str]:
    """The request headers that can change the answer."""
    names = _answer_changing(tuple(headers))
    if not names and not more:
        return {}
    return {name: headers[name] for name in (*names, *more) if name in headers}
