"""Two prompts side by side: where the later one breaks the earlier, and how much it sends again."""

from __future__ import annotations

import re
import string
from collections import Counter
from functools import lru_cache

from cuemark.llm.apis.registry import DIALECT
from cuemark.llm.conversation.prompts import Block, Prompt, common_bytes, shared
from cuemark.wire.text import common_ends

_THE_APPS = ("system", "user", "tool")  # the roles whose text the app writes
# For `words`: each digit becomes a 0, and the rest of ASCII but for letters a space.
_ZERO = ord("0")
_PARTED = string.punctuation.replace("_", "").encode()
_WORD_BYTES = bytes.maketrans(b"123456789" + _PARTED, b"0" * 9 + b" " * len(_PARTED))
_OTHER_GAPS = re.compile(r"[^\x00-\x7f\w]")  # such as a no-break space or a full-width comma


def first_change(old: Prompt, new: Prompt) -> int | None:
    """The position of the first block that `old` had stored and `new` does not repeat, if there is one."""
    at = shared(old.blocks, new.blocks)
    is_unmarked = old.rules.markers_only and not old.writes and at < min(old.head, new.head)
    if is_unmarked and all(prompt.path(at) in DIALECT.tool_choice for prompt in (old, new)):
        # Forcing a tool is routine, and costs nothing until a message is marked.
        at += 1 + shared(old.blocks[at + 1 :], new.blocks[at + 1 :])
    if at >= (old.writes[-1] if old.writes else len(old.blocks)):
        return None
    if at + 1 == len(old.blocks) == len(new.blocks) and not old.rules.markers_only:
        was, now = old.blocks[at], new.blocks[at]
        if isinstance(was.value, str) and was.role == now.role and now.text.startswith(was.value):
            return None  # the last text goes on, and this cache matches tokens, not blocks
    return at


def common_prefix_bytes(old: Prompt, new: Prompt, at: int) -> int:
    """Of two prompts that differ in block `at`."""
    is_edited = at < min(len(old.blocks), len(new.blocks)) and old.blocks[at].role == new.blocks[at].role
    return old.offsets[at] + (common_bytes(old.blocks[at], new.blocks[at]) if is_edited else 0)


def has_same_examples(old: Prompt, new: Prompt) -> bool:
    """Whether the histories have the same blocks before their last, in any order."""
    return Counter(old.history[:-1]) == Counter(new.history[:-1])


def _words(data: bytes) -> frozenset[bytes]:
    """Less the numbers, which change most easily."""
    if not data.isascii():
        data = _OTHER_GAPS.sub(" ", data.decode(errors="replace").lower()).encode()
    found = set(data.lower().translate(_WORD_BYTES).split())
    return frozenset([word for word in found if _ZERO not in word])


@lru_cache(256)
def words(text: str) -> frozenset[bytes]:
    return _words(text.encode(errors="replace"))


@lru_cache(256)
def words_in(*blocks: Block) -> frozenset[bytes]:
    return _words(b" ".join([block.data.replace(b"\\n", b" ") for block in blocks]))


@lru_cache(64)
def sentences(text: str) -> Counter[str]:
    return Counter(filter(None, text.replace("\n", ".").split(".")))


def common_chars(old: str, new: str) -> int:
    """The length of what two versions of a text share: their ends, or their sentences wherever they are.

    The first sentence that differs counts too if most of it is left. It may be a document on one line.
    """
    ends = sum(common_ends(old, new))
    if ends >= 0.98 * min(len(old), len(new)):
        return ends
    was, now = sentences(old), sentences(new)
    whole = sum((len(text) + 1) * min(was[text], now[text]) for text in was.keys() & now.keys())
    before = next((text for text in was if text not in now), "")
    after = next((text for text in now if text not in was), "")
    kept = sum(common_ends(before, after))
    return max(ends, whole + (kept if 2 * kept > max(len(before), len(after)) else 0))


def system_text(prompt: Prompt) -> str:
    return "\n".join(block.text for block in prompt.blocks[: prompt.head] if block.role == "system")


@lru_cache(64)
def _joined(*blocks: Block) -> str:
    return "\n".join([block.text for block in blocks])


def _text(blocks: list[Block], but: set[Block]) -> str:
    return _joined(*[block for block in blocks if block.role in _THE_APPS and block not in but])


def resent_bytes(old: Prompt, new: Prompt, *, upto: int | None = None) -> int:
    """Of the first `upto` blocks of `new`: those that `old` has, and what is left of the app's own texts."""
    at = shared(old.blocks, new.blocks)
    if at == len(old.blocks):
        return new.offsets[at]
    was, now = old.blocks[at:], new.blocks[at:upto]
    repeated = set(was).intersection(now)
    edited = common_chars(_text(was, repeated), _text(now, repeated))
    return min(new.offsets[-1], new.offsets[at] + sum(block.size for block in repeated) + edited)
