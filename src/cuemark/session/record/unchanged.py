"""Which stored calls stay as they are when `all` gets the same answers with other ids and times.

A replay then gives the app the old ids, so no saved request may depend on the new ones.

- Calls that quote each other's ids stay together, or are replaced together.
- A changed request may hold an id in any form. Unless only plain words changed, earlier calls are replaced.
- A cassette whose new ids turn up in another cassette's request is replaced, even after it was saved.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cuemark.llm import llm_calls
from cuemark.llm.answers import generated_ids
from cuemark.llm.calls import Call
from cuemark.matching.recordings import Recordings
from cuemark.wire import framing, jsonio
from cuemark.wire.messages import Recording
from cuemark.wire.patterns import MONTH, WEEKDAY

_WORD = re.compile(r"[A-Za-z0-9]+")
_PLAIN = re.compile(r"[A-Z]?[a-z]*")
_OF_A_DATE = re.compile(f"{WEEKDAY}|{MONTH}")  # plain words that an app may make from an answer's time
_OBJECT = '{"'
_MIN_ID_LENGTH = 4


@dataclass
class Comparison:
    stays: dict[Recording, Recording] = field(default_factory=dict)  # the stored call for a new one
    new_ids: set[str] = field(
        default_factory=set
    )  # the words that the new answers have and those in `stays` lack
    new_words: set[str] = field(default_factory=set)  # the words that changed requests have gained


def may_quote(words: Collection[str], ids: Collection[str]) -> bool:
    """Whether a request that gained `words` may have made them from `ids`."""
    return bool(ids) and any(
        not _PLAIN.fullmatch(word)
        or _OF_A_DATE.fullmatch(word)
        or any(word == one or (len(word) >= _MIN_ID_LENGTH and word.lower() in one.lower()) for one in ids)
        for word in words
    )


def _answer(recording: Recording) -> tuple[object, list[Any]]:
    """What counts in an answer, and its ids and times."""
    call, response, ids = Call.of(recording), recording.response, list[Any]()
    frames: list[bytes] = list(response.chunks)
    if llm_calls.has_model_content(call.request, call.endpoint):
        for at, chunk in enumerate(frames):
            if (event := framing.event(chunk, response.framing)) is not None:
                frames[at] = jsonio.dump(generated_ids.without(event, ids))
    headers = sorted(response.headers)
    ids += [value for name, value in headers if generated_ids.HEADER.fullmatch(name)]
    headers = [(name, "" if generated_ids.HEADER.fullmatch(name) else value) for name, value in headers]
    context = replace(recording.context, delay_ms=0, done_ms=0)
    is_timed = response.end_ms is not None
    return (response.status, response.ending, response.framing, is_timed, headers, frames, context), ids


def _changed_ids(old: Recording, new: Recording) -> set[tuple[str, str]] | None:
    """Each new id or time with the old one. None if anything else differs."""
    (before, old_ids), (after, new_ids) = _answer(old), _answer(new)
    if before != after or len(old_ids) != len(new_ids):
        return None
    return {(str(now), str(then)) for now, then in zip(new_ids, old_ids, strict=True) if now != then}


def _request(recording: Recording, recordings: Recordings) -> str:
    """All that is stored of it, since a secret that is now hidden may be outside its key."""
    request, volatile = Call.of(recording).request, recordings.options.volatile
    request = volatile.mask(request)[0] if volatile else request
    headers = [f"{name}: {value}" for name, value in sorted(request.headers.items())]
    document = jsonio.parse(request.body)  # `request.json` would keep a copy of each turn's history
    body = request.body if document is None else jsonio.dump(document)
    return "\n".join([recording.tenant, request.method, request.url, *headers, body.decode("latin-1")])


def _words(text: str) -> Counter[str]:
    return Counter(_WORD.findall(re.sub(r"\\[nrt]", " ", text)))


class _WordCounter:
    """Counts the words of one request after another. It reads only the objects that came or went."""

    def __init__(self) -> None:
        self._pieces, self._counts = Counter[str](), Counter[str]()

    def count(self, text: str) -> Counter[str]:
        """The result holds until the next call."""
        before, self._pieces = self._pieces, Counter(text.split(_OBJECT))
        changed = {piece for piece, _ in before.items() ^ self._pieces.items()}
        gained = " ".join(piece for piece in changed for _ in range(self._pieces[piece] - before[piece]))
        lost = " ".join(piece for piece in changed for _ in range(before[piece] - self._pieces[piece]))
        self._counts += _words(gained)
        self._counts -= _words(lost)
        return self._counts


def _with_old_ids(text: str, old_ids: dict[str, str]) -> str:
    if not old_ids:
        return text
    pattern = "|".join(map(re.escape, sorted(old_ids, key=len, reverse=True)))
    return re.sub(pattern, lambda match: old_ids[match[0]], text)


def compare(new: Sequence[Recording], old: Sequence[Recording], recordings: Recordings) -> Comparison:
    """`new` is what the run got, in order, and `old` is what it would replace."""
    if not old:  # each word is new, so each object of a history is read once
        pieces = {piece for one in new for piece in _request(one, recordings).split(_OBJECT)}
        return Comparison(new_words=set(_words(" ".join(pieces))))
    found, options, file = Comparison(), recordings.options, recordings.file
    texts = [_request(one, recordings) for one in old]
    waiting: dict[str, list[Recording]] = {}
    for text, one in zip(texts, old, strict=True):
        waiting.setdefault(text, []).append(one)
    old_ids: dict[str, str] = {}
    givers: dict[str, list[Recording]] = {}  # the new answers with each id
    id_words: dict[Recording, set[str]] = {}
    by_key: dict[str, list[Recording]] = {}
    linked: list[list[Recording]] = []
    new_words, old_words = _WordCounter(), _WordCounter()
    for at, one in enumerate(new):
        by_key.setdefault(one.key, []).append(one)
        text = _request(one, recordings)
        quoted = {} if waiting.get(text) else {now: then for now, then in old_ids.items() if now in text}
        if not (same := waiting.get(_with_old_ids(text, quoted))):
            words = new_words.count(text) - old_words.count(texts[min(at, len(texts) - 1)])
            found.new_words.update(words)
            for earlier in [earlier for earlier in found.stays if may_quote(words, id_words[earlier])]:
                del found.stays[earlier]
            continue
        stored = same.pop(0)
        linked.append([one, *(giver for now in quoted for giver in givers[now])])
        if stored.response.turn:  # the next turn names this one, and may be in another cassette
            continue
        if options.ttl or not file or file.expires(stored) or not (quoted or stored.key == one.key):
            continue
        if (ids := _changed_ids(stored, one)) is not None:
            found.stays[one] = stored
            id_words[one] = {word for now, then in ids for word in _words(now) - _words(then)}
            for now, then in sorted(ids):
                if len(now) >= _MIN_ID_LENGTH:
                    old_ids[now] = then
                    givers.setdefault(now, []).append(one)
    linked += by_key.values()  # equal requests get their answers in the file's order
    # These read the times of several calls together.
    if options.clock == "recorded" or any(one.context.sender for one in new):
        linked.append(list(new))
    while split := [calls for calls in linked if len({one in found.stays for one in calls}) > 1]:
        for one in (one for calls in split for one in calls):
            found.stays.pop(one, None)
    found.new_ids = {word for one in found.stays for word in id_words[one]}
    return found
