"""The message of a miss: what was sent, and how the nearest recording differs."""

from __future__ import annotations

import heapq
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from cuemark.llm.answers import accept_check
from cuemark.llm.endpoints import OTHER
from cuemark.llm.keys import bad_logins, keys
from cuemark.llm.keys.volatile import Volatile
from cuemark.matching.comparing import PROMPT, changes
from cuemark.matching.config.options import Options
from cuemark.matching.keying import Keyed
from cuemark.matching.misses.neighbours import neighbour
from cuemark.matching.query import Query
from cuemark.matching.recordings import Candidate, Recordings, age_s
from cuemark.secrets import looks, markers
from cuemark.storage.base import kind_of
from cuemark.wire import jsonio, text
from cuemark.wire.diff import ABSENT, Difference
from cuemark.wire.messages import Request

_SHOWN = 4
_MAX_WORDS = 20_000
_HEADER = ("headers.", "headers[")
_TOKENS = (re.compile(r"[\w+/=.~-]{8,}"), re.compile(r"[\w-]{8,}"))
_MORE_TEXT = re.compile(r"\b(messages?|preamble|contents|inputs|texts|documents|output)(\[\d+\])?$")
_ID = re.compile(r"(?<![0-9a-zA-Z])(?=[a-f]*\d)[0-9a-f]{8,64}(?![0-9a-zA-Z])")

NO_CASSETTE = "That cassette does not exist."


@dataclass(frozen=True, slots=True)
class Details:
    """The lines of a miss after its first."""

    differences: list[str]  # from the nearest recording
    remarks: list[str]

    @property
    def lines(self) -> list[str]:
        return self.differences + self.remarks


def how_to_exclude(host: str) -> str:
    return f"To let calls to this host through unrecorded, set exclude_hosts=[{host!r}]."


def may_have_expired(ttl_s: float) -> str:
    return f"If it was recorded, it has expired: ttl is {ttl_s:g} s."


def no_match(what: str, where: str) -> str:
    return f"No recording matches {what} in {where}."


def miss_message(headline: str, details: Iterable[str] = (), *, record: str = "", accept: str = "") -> str:
    """What happened, the values, and then the way out. `record` and `accept` are commands to suggest."""
    remedies = [
        accept and f"To keep the recorded answer, with no API key: {accept}",
        record and f"{'To ask the provider' if accept else 'If that is intended'}: {record}",
    ]
    return "\n".join(filter(None, [headline, *details, *remedies]))


def _ranked(sent: Keyed, candidates: Sequence[Keyed]) -> list[Keyed]:
    """The likeliest few, nearest first: by shared ends, which is quick, then by shared words."""
    from rapidfuzz.distance import Indel

    if len(candidates) == 1:
        return list(candidates)

    def flat(keyed: Keyed) -> str:
        request = keyed.masked
        body = request.body if request.json is None else jsonio.dump(request.json, sort=True)
        return f"{keyed.endpoint.plain} {body.decode('latin-1')}"

    def by_ends(keyed: Keyed) -> tuple[bool, float]:
        other = flat(keyed)
        return keyed.endpoint.api is sent.endpoint.api, sum(text.common_ends(own, other)) / max(
            len(own), len(other)
        )

    def by_words(keyed: Keyed) -> tuple[bool, float, bool]:
        other = re.split(r"\W+", flat(keyed), maxsplit=_MAX_WORDS)
        same_api = keyed.endpoint.api is sent.endpoint.api
        return same_api, Indel.normalized_similarity(words, other), keyed.tenant == sent.tenant

    own = flat(sent)
    words = re.split(r"\W+", own, maxsplit=_MAX_WORDS)
    return sorted(heapq.nlargest(8, candidates, key=by_ends), key=by_words, reverse=True)


def _covers(rule: Volatile, difference: Difference | None) -> bool:
    """Whether `rule` masks the place at which two texts first differ."""
    if difference is None or not isinstance(difference.before, str) or not isinstance(difference.after, str):
        return False
    at = text.common_ends(difference.before, difference.after)[0]
    around = jsonio.dump([difference.after[max(0, at - 100) : at + 100]])
    return bool(rule.mask(Request("POST", "", {}, around))[1])


def _header_rules(recorded: Keyed, sent: Keyed, options: Options) -> list[str]:
    before, after = (
        keys.keyed_headers(one.endpoint, one.masked.headers, options.key_headers) for one in (recorded, sent)
    )
    names = sorted((before | after).keys() - {bad_logins.HEADER})
    return [f"header:{name}" for name in names if before.get(name) != after.get(name)]


def _matching_rule(
    sent: Keyed, near: Sequence[Keyed], found: Sequence[Difference], recordings: Recordings
) -> str:
    """Advice on a `volatile` rule, given only if that rule would have made the request match."""
    options = recordings.options
    attempts = [["uuid"], ["datetime"], ["uuid", "datetime"]]
    if texts := [d for d in found if isinstance(d.before, str) and isinstance(d.after, str)]:
        ids = {match for d in texts for match in set(_ID.findall(d.after)) - set(_ID.findall(d.before))}
        attempts += [sorted({f"[0-9a-f]{{{len(match)}}}" for match in ids})] if ids else []
    in_body = [d for d in found if not d.path.startswith(_HEADER)]
    if in_body and all(
        re.fullmatch(r"(?=.*\d)\S{6,}", str(d.before if d.after is ABSENT else d.after))
        and d.path != "model"
        and "(" not in d.path
        and not (PROMPT.search(d.path) or _MORE_TEXT.search(d.path))  # that would hide each later edit
        for d in in_body
    ):
        attempts.append([f"$.{d.path}" for d in in_body])
    if for_headers := _header_rules(near[0], sent, options):
        attempts = [for_headers + rules for rules in ([], *attempts)]
    firsts = [next(changes(other, sent, options), None) for other in near]
    for rules in attempts:
        try:
            rule = Volatile([*(options.volatile.rules if options.volatile else ()), *rules])
        except ValueError:
            continue
        # Masking a whole request is slow, so first see if the rule covers even one difference.
        hopeful = [
            k
            for k, first in zip(near, firsts, strict=True)
            if for_headers or rules[0][0] == "$" or _covers(rule, first)
        ]
        masked = (
            recordings.keying.keyed(k.request, k.endpoint, k.tenant, rule).key for k in (sent, *hopeful)
        )
        if hopeful and next(masked) in masked:
            reason = "does not change the answer" if for_headers else "changes on each run"
            return f"If that {reason}, it would match with volatile={rules!r}."
    return ""


def _as_hidden_in(near: Sequence[Keyed], query: Query) -> Keyed:
    """The request, less the values that recordings hide. Only a later call may show them to be secret."""
    keying, request = query.recordings.keying, query.keyed.request
    marks = dict(chain.from_iterable(markers.fingerprints(one.request).items() for one in near))
    if not marks:
        return query.keyed
    whole = "\n".join([request.url, *request.headers.values(), request.body.decode(errors="replace")])
    whole = re.sub(r"\\[nrt]", " ", whole)
    for token in {token for pattern in _TOKENS for token in pattern.findall(whole)}:
        if (looks.is_mixed(token) or looks.is_short_code(token)) and markers.fingerprint(token) in marks:
            is_credential = marks[markers.fingerprint(token)]
            keying.secrets.known.learn_marker(
                token, (markers.credential if is_credential else markers.counted)(token)
            )
    return keying.sent(query.call)


def _without_rivals(difference: Difference) -> Difference:
    """Where the recording has a secret, what looks like one is likely to be another."""
    before, after = difference.before, difference.after
    if not isinstance(before, str) or not isinstance(after, str) or markers.REDACTED not in before:
        return difference

    def hidden(match: re.Match[str]) -> str:
        is_new = match[0] not in before and markers.REDACTED not in match[0]
        return markers.counted(match[0]) if is_new and looks.is_mixed(match[0]) else match[0]

    return Difference(difference.path, before, _TOKENS[0].sub(hidden, after))


def _of_the_api_key(recorded: Keyed, sent: Keyed) -> Iterator[str]:
    """The header that stands for a bad API key is ours, so it is told in words."""
    before, after = (one.masked.headers.get(bad_logins.HEADER) for one in (recorded, sent))
    for whose, label in (("The recorded call's", before), ("This call's", after)):
        if label and before != after:
            reason = "is empty" if label == "empty" else f'says "{label}"'
            yield f"{whose} API key counts in matching, because it {reason}."


def _of_the_provider(recorded: Keyed, sent: Keyed) -> Iterator[str]:
    before, after = recorded.endpoint, sent.endpoint
    if before.api is after.api is not OTHER and (before.provider, before.site) != (
        after.provider,
        after.site,
    ):
        yield (
            f"This call goes to {text.one_line(after.host)}, and was recorded at another provider. "
            "Restore the base URL, such as OPENAI_BASE_URL, or give both hosts one name in `providers`."
        )


def _of_absent_fields(found: Sequence[Difference]) -> Iterator[str]:
    def is_setting(one: Difference) -> bool:
        is_absent = ABSENT in (one.before, one.after)
        return is_absent and not one.path.startswith(_HEADER) and not one.path.endswith("]")

    if found and all(map(is_setting, found)):
        names = ", ".join(text.one_line(one.path) for one in found[:_SHOWN])
        yield (
            f"Only one of the two requests has {names}. A field counts even if it is null or names a "
            "default, since defaults differ by model and server."
        )


def nearest(sent: Keyed, candidates: Sequence[Keyed], recordings: Recordings) -> Details:
    if not candidates:
        return Details([], [])
    near = _ranked(sent, candidates)
    shown = (one for one in changes(near[0], sent, recordings.options) if bad_logins.HEADER not in one.path)
    found = list(islice(shown, _SHOWN + 1))
    scrub, lines = recordings.keying.secrets.redactor().text, []
    for number, difference in enumerate(found[:_SHOWN]):
        lead = "and at " if number else "The nearest differs at "
        lines += _without_rivals(difference.scrubbed(scrub)).printed(lead)
    lines += ["and in more places."] if len(found) > _SHOWN else []
    if refusal := accept_check.refused_id(near[0].request, sent.request, sent.endpoint):
        return Details(lines, [f"This call would fail live: {refusal}."])
    rule = _matching_rule(sent, near, found, recordings) if found and near[0].key != sent.key else ""
    remarks = [*_of_the_api_key(near[0], sent), *_of_the_provider(near[0], sent)]
    if sent.endpoint.api is not OTHER and len(found) <= _SHOWN:
        remarks += _of_absent_fields(found)
    return Details(lines, [*remarks, *filter(None, [rule])])


def _whereabouts(recordings: Recordings, key: str, root: Path) -> Iterator[str]:
    """Where the recording may be instead of the cassette file."""
    if recordings.file and not recordings.file.exists:
        yield NO_CASSETTE
    if orphan := recordings.former(key):
        advice = "If the test was renamed, a recording run copies its answers with no live call."
        yield f"{text.shown_path(orphan)} holds this call. {advice}"
        return
    with recordings.lock.released():
        other = neighbour(key, recordings.path, root)
    if other:
        yield f"{text.shown_path(other)} holds this call. If the test was renamed, rename that file to match."


def explain(query: Query, replaced: Candidate | None, root: Path) -> tuple[str, Details]:
    """The first line of the miss, and the rest. `replaced` is the recording that `accept` would choose."""
    recordings, key = query.recordings, query.keyed.key
    store, in_file = recordings.store_for(key), recordings.is_in_file(key)
    near = [one.keyed for one in recordings.candidates(store)]
    sent = _as_hidden_in(near, query)
    endpoint, ttl, details = sent.endpoint, recordings.options.ttl, Details([], [])
    is_llm = endpoint.known or endpoint.api is not OTHER
    if query.expired:
        age = age_s(query.expired)
        when = "at an unknown time" if age == float("inf") else f"{age:.0f} s ago"
        details.remarks.append(f"Its recording has expired: it was made {when}, and ttl is {ttl:g} s.")
    elif query.occurrence > 1 and store.get(key):
        count = len(list(islice(recordings.answers(key), query.occurrence - 1)))
        times = {1: "once", 2: "twice"}.get(count, f"{count} times")
        details.remarks.append(
            f"This request was recorded {times}, and has now been sent {query.occurrence} times."
        )
    else:
        if is_llm or any(keyed.endpoint.site == endpoint.site for keyed in near):
            details = nearest(sent, [replaced.keyed] if replaced else near, recordings)
        if in_file:
            details.remarks.extend(_whereabouts(recordings, key, root))
    if ttl and not query.expired and kind_of(store.cache) != "file":
        details.remarks.append(may_have_expired(ttl))
    details.remarks.extend(query.remarks)
    if not is_llm:
        details.remarks.append(how_to_exclude(endpoint.host))
    where = text.shown_path(recordings.path) if in_file else f"the {kind_of(store.cache)} store"
    target = text.one_line(("" if is_llm else endpoint.host) + endpoint.plain)
    return no_match(f"{sent.request.method} {target}", where), details
