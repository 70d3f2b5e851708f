"""The messages to send: tool outputs compressed beyond the mark, all else as the provider has it.

For each message with a long output, the first of these that holds decides:

1. An earlier projection sent it compressed: it is compressed in the same way again.
2. A signed thinking block follows it: it stays as it is.
3. It begins in what the provider has cached, or was sent whole under a mark that still applies: it stays
   as it is.
4. It is compressed.

The result of a call to `expand` never counts as an output, or the model could not read it.
"""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any, TypeVar

from cuemark.compress.account import Account, Protection
from cuemark.compress.compression import answers, compress, expand_calls
from cuemark.compress.ledger import CacheMarkLedger, is_busy, log
from cuemark.compress.prefix_hashes import HashedMessage, PrefixHashes, as_data, as_json
from cuemark.compress.usage_objects import as_usage
from cuemark.llm.apis.registry import APIS, DIALECT
from cuemark.llm.conversation.layout import Steps
from cuemark.llm.conversation.values import Usage
from cuemark.llm.recent import Recent
from cuemark.wire import jsonio
from cuemark.wire.jsonio import as_text, dig, objects

M = TypeVar("M")

_PROTECTED = 0  # in place of a threshold: sent whole, because it lay before the mark
_BINDING = [path.split(".") for path in DIALECT.binding]
_REMEMBERED_CHARS = 16_000


def _with(value: Any, path: Steps, new: Any) -> Any:
    """A copy of `value` that has `new` at `path`, and shares all the rest."""
    if not path:
        return new
    step, rest = path[0], path[1:]
    if isinstance(step, int):
        return [_with(item, rest, new) if at == step else item for at, item in enumerate(value)]
    if isinstance(value, Mapping):
        return {**value, step: _with(value[step], rest, new)}
    change = {step: _with(getattr(value, step), rest, new)}
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **change)
    return value.model_copy(update=change)


def _is_signed(message: Any) -> bool:
    return any(
        block.get("type") in DIALECT.binding_types or any(dig(block, *path) for path in _BINDING)
        for name in ("content", *DIALECT.parts, *DIALECT.sealed_reasoning)
        for block in objects(dig(message, name))
    )


@dataclass(frozen=True, slots=True)
class _MessageFacts:
    """What is known of a message, whichever object holds it."""

    link: HashedMessage
    is_signed: bool
    outputs: list[tuple[Steps, int]]  # each with its length
    expand_calls: frozenset[str]

    @classmethod
    def of(cls, data: Any) -> _MessageFacts:
        link = HashedMessage.of(data)
        holds_outputs = isinstance(data, dict) and not link.by_model
        paths = [path for api in APIS for path in api.tool_outputs(data)] if holds_outputs else []
        found = [(path, dig(data, *path)) for path in paths]
        outputs = [(path, len(as_text(out))) for path, out in found if isinstance(out, str | dict | list)]
        return cls(link, _is_signed(data), outputs, expand_calls(data if link.by_model else None))


# The outputs that a threshold replaces, and the message after that. Data is kept as JSON, so that each
# caller gets its own copy.
_CompressedForm = tuple[list[tuple[Steps, str | bytes]], HashedMessage]

# An app projects the same messages on every turn. Both are keyed by the digest of a message.
_facts: Recent[bytes, _MessageFacts] = Recent(16_384)
_forms: Recent[tuple[bytes, int], _CompressedForm] = Recent(4096)


@dataclass(slots=True)
class _ProjectedMessage:
    given: Any
    digest: bytes
    facts: _MessageFacts
    forms: dict[int, tuple[Any, HashedMessage]] = field(default_factory=dict)

    @classmethod
    def of(cls, given: Any) -> _ProjectedMessage:
        digest = hashlib.sha256(as_json(given)).digest()
        facts = _facts.get(digest)
        if facts is None:
            facts = _MessageFacts.of(as_data(given))
            _facts.update({digest: facts})
        return cls(given, digest, facts)

    def form(self, threshold: int | None) -> tuple[Any, HashedMessage]:
        """The message with the outputs of at least `threshold` characters compressed."""
        if not threshold:
            return self.given, self.facts.link
        if threshold not in self.forms:
            edits, link = _forms.get((self.digest, threshold)) or self._compress(threshold)
            message = self.given
            for path, short in edits:
                message = _with(message, path, short if isinstance(short, str) else jsonio.parse(short))
            self.forms[threshold] = message, link
        return self.forms[threshold]

    def _compress(self, threshold: int) -> _CompressedForm:
        data, edits = as_data(self.given), []
        for path, length in self.facts.outputs:
            output = dig(data, *path)
            if length >= threshold and (short := compress(output)) is not output:
                edits.append((path, short if isinstance(short, str) else jsonio.dump(short)))
                data = _with(data, path, short)
        form = edits, HashedMessage.of(data)
        if sum(len(short) for _, short in edits) <= _REMEMBERED_CHARS:
            _forms.update({(self.digest, threshold): form})
        return form


def _read(messages: Iterable[Any]) -> list[_ProjectedMessage]:
    history: list[_ProjectedMessage] = []
    calls: frozenset[str] = frozenset()  # those of the model's last turn, since ids may be used again
    for message in map(_ProjectedMessage.of, messages):
        if message.facts.link.by_model:
            same_turn = history and history[-1].facts.link.by_model
            calls = message.facts.expand_calls.union(calls if same_turn else ())
        elif calls and message.facts.outputs:
            data = as_data(message.given)
            outputs = [output for output in message.facts.outputs if not answers(calls, data, output[0])]
            message.facts = replace(message.facts, outputs=outputs)
            message.digest += repr(outputs).encode()
        history.append(message)
    return history


@dataclass(slots=True)
class _Plan:
    messages: list[Any] = field(default_factory=list)
    prefixes: PrefixHashes = field(default_factory=PrefixHashes)
    thresholds: dict[str, int | None] = field(default_factory=dict)  # by the hash of the message as given
    claim: str | None = None  # the last prefix that an unbound mark has newly protected


def _walk(messages: list[_ProjectedMessage], choose: Callable[[int, str], int | None]) -> _Plan:
    """Give each message with an output the threshold that `choose` names for its index and hash."""
    plan = _Plan()
    for at, message in enumerate(messages):
        threshold = None
        if message.facts.outputs:
            prefix_hash = plan.prefixes.hash_with(message.facts.link)
            threshold = plan.thresholds[prefix_hash] = choose(at, prefix_hash)
        sent, link = message.form(threshold)
        plan.messages.append(sent)
        plan.prefixes.add(link)
    return plan


def _plan(messages: list[_ProjectedMessage], earlier: _Plan, threshold: int, protection: Protection) -> _Plan:
    """What to send now. `earlier` is the history as it was sent before."""
    signed = next((at for at in reversed(range(len(messages))) if messages[at].facts.is_signed), 0)
    guessed, protected = [], []

    def choose(at: int, prefix_hash: str) -> int | None:
        before = earlier.thresholds.get(prefix_hash)
        if before or at < signed or (before == _PROTECTED and protection.tokens):
            return before
        if all(length < threshold for _, length in messages[at].facts.outputs):
            return None
        if not protection.covers(offset := earlier.prefixes.offsets[at]):
            return threshold
        protected.append(prefix_hash)
        if protection.estimate.is_estimate(offset, protection.tokens):
            guessed.append(at)
        return _PROTECTED

    plan = _walk(messages, choose)
    if protected and protection.is_unbound:
        plan.claim = protected[-1]
    if guessed:
        log.info(
            "No count from the provider places the mark (%d tokens), so it is an estimate that "
            "protects more. These messages stay whole: %s",
            protection.tokens,
            guessed,
        )
    return plan


def _answered(messages: list[_ProjectedMessage], prefixes: PrefixHashes) -> PrefixHashes:
    """The request that the model's last turn answered."""
    at = len(messages)
    while at and not messages[at - 1].facts.link.by_model:
        at -= 1
    while at and messages[at - 1].facts.link.by_model:
        at -= 1
    return prefixes.first(at)


def _as_sent(messages: list[_ProjectedMessage], ledger: CacheMarkLedger, provider_id: str) -> _Plan:
    """The history as it was sent before. The ledger is let go whenever an output has to be compressed."""
    account: Account | None = None

    def choose(at: int, prefix_hash: str) -> int | None:
        nonlocal account
        if not (threshold := ledger._recently_sent.get((provider_id, prefix_hash))):
            account = account or reading.enter_context(ledger._account(provider_id, write=False, hurry=True))
            threshold = account.sent_with(prefix_hash)
        if threshold and not _forms.get((messages[at].digest, threshold)):
            account = None
            reading.close()
        return threshold

    with ExitStack() as reading:
        return _walk(messages, choose)


def project(
    messages: Iterable[M],
    *,
    ledger: CacheMarkLedger | None = None,
    provider_id: str | None = None,
    usage: object = None,
    enabled: bool = True,
    min_output_chars: int = 2000,
) -> list[M]:
    """Return the messages to send, with long tool outputs beyond the mark compressed.

    `usage`, that of the conversation's last response, is then applied to the ledger. `messages` is
    not changed. A failure of the ledger is logged. A broken one counts as a mark of 0, and a busy one
    protects all that the model has answered. With no ledger, the mark is 0.
    """
    if isinstance(messages, str | bytes | Mapping):
        raise TypeError(f"messages must be a list of messages, not {type(messages).__name__}.")
    if not isinstance(ledger, CacheMarkLedger) and (ledger, provider_id) != (None, None):
        raise TypeError(f"ledger must be a CacheMarkLedger, not {type(ledger).__name__}.")
    if min_output_chars < 0:
        raise ValueError(f"min_output_chars must be 0 or more, not {min_output_chars!r}.")
    counts = as_usage(usage)
    history = _read(messages)

    def decide(earlier: _Plan, protection: Protection) -> _Plan:
        return _plan(history, earlier, max(1, min_output_chars), protection) if enabled else earlier

    if ledger is None:
        return decide(_walk(history, lambda *_: None), Protection(0)).messages
    if provider_id is None:
        raise TypeError("With a ledger, project() needs the provider_id whose mark applies.")

    def recalled(at: int, prefix_hash: str) -> int | None:
        return ledger._recently_sent.get((provider_id, prefix_hash)) if enabled else None

    earlier = plan = None
    try:
        earlier = _as_sent(history, ledger, provider_id) if enabled else _walk(history, recalled)
        answered = _answered(history, earlier.prefixes)
        with ledger._account(provider_id, hurry=True) as account:
            protection = account.use(earlier.prefixes, answered.offsets[-1])
        plan = decide(earlier, protection)
        with ledger._account(provider_id, hurry=True) as account:
            account.record(plan.thresholds)
            if plan.claim:
                account.bind(plan.claim)
            if counts != Usage():
                account.apply(counts, answered)
    except Exception as error:
        ledger._log_failure(error)
        earlier = earlier or _walk(history, recalled)
        # A busy ledger has a mark, which may lie anywhere in what the model has answered.
        seen_bytes = _answered(history, earlier.prefixes).offsets[-1] if is_busy(error) else 0
        plan = plan or decide(earlier, Protection(sys.maxsize if seen_bytes else 0, seen_bytes=seen_bytes))
    ledger._recently_sent.update({(provider_id, at): sent for at, sent in plan.thresholds.items()})
    ledger._await_usage(provider_id, plan.prefixes)
    return plan.messages
