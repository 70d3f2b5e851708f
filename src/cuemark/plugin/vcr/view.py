"""One of our cassettes, with the attributes that tests read from vcrpy's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, MutableMapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from cuemark.secrets import names, roles
from cuemark.session.cassette import Cassette, log_of
from cuemark.session.session import Session
from cuemark.wire.messages import Recording, Request, Response

_MODES = {"missing": "new_episodes", "compare": "new_episodes", "all": "all"}


class VcrHeaders(MutableMapping[str, Any]):
    """Names match in any case."""

    def __init__(self, lowered: dict[str, Any]) -> None:
        self._lowered = lowered
        self._spelled: dict[str, str] = {}

    def __getitem__(self, name: str) -> Any:
        return self._lowered[name.lower()]

    def __setitem__(self, name: str, value: Any) -> None:
        self._lowered[name.lower()], self._spelled[name.lower()] = value, name

    def __delitem__(self, name: str) -> None:
        del self._lowered[name.lower()]

    def copy(self) -> VcrHeaders:
        return deepcopy(self)

    def __iter__(self) -> Iterator[str]:
        return iter([self._spelled.get(name, name) for name in self._lowered])

    def __len__(self) -> int:
        return len(self._lowered)


@dataclass(repr=False)
class VcrRequest:
    method: str
    uri: str
    body: bytes | None
    headers: VcrHeaders

    def __repr__(self) -> str:
        return f"<Request ({self.method}) {self.uri}>"

    @property
    def url(self) -> str:
        return self.uri

    @property
    def scheme(self) -> str:
        return urlsplit(self.uri).scheme

    @property
    def host(self) -> str | None:
        return urlsplit(self.uri).hostname

    @property
    def port(self) -> int:
        return urlsplit(self.uri).port or (443 if self.scheme == "https" else 80)

    @property
    def path(self) -> str:
        return urlsplit(self.uri).path

    @property
    def query(self) -> list[tuple[str, str]]:
        return sorted(parse_qsl(urlsplit(self.uri).query))


class _Interaction(NamedTuple):
    request: Request
    response: Response
    is_played: bool


class VcrCassette:
    """As on vcrpy, it has the file's calls from the start, and then those that are recorded."""

    def __init__(self, cassette: Cassette, inject: bool = False) -> None:
        session = log_of(cassette)
        assert isinstance(session, Session)
        self._session = session
        self.inject = inject  # vcrpy's decorator asks
        self.path = self._path = str(session.path)
        self.record_mode = _MODES.get(session.options.record, "none")  # equal to vcrpy's enum
        self.write_protected = self.record_mode == "none"
        self._before_saving = self._stored() if session.saver else None

    def _stored(self) -> list[Recording]:
        file = self._session.file
        return file.own() if file and self.record_mode != "all" else []

    def _entries(self) -> list[_Interaction]:
        stored = self._stored() if self._before_saving is None else self._before_saving
        entries = {
            id(one): _Interaction(one.request, one.response, is_played=False) for one in stored if one.request
        }
        for use in self._session.uses:
            source = next((one for one in (use.recording, use.replaces) if id(one) in entries), use)
            entries[id(source)] = _Interaction(use.call.request, use.call.response, use.call.replayed)
        for one in stored if self.record_mode == "none" else ():
            if (body := one.context.earlier_body) and (entry := entries.get(id(one))):
                entries[id(one)] = entry._replace(request=replace(entry.request, body=body.encode()))
        return list(entries.values())

    def _request(self, request: Request) -> VcrRequest:
        """pytest prints it when an assertion fails, so it has no credentials."""
        from cuemark.storage.importers.vcr_writing import filtered_url

        rules = self._session.options.redact
        url = filtered_url(roles.scrub_url(request.url, rules.fields)[0])
        headers = {
            name: value
            for name, value in request.headers.items()
            if name not in rules.headers and not names.is_secret_header(name)
        }
        return VcrRequest(request.method, url, request.body or None, VcrHeaders(headers))

    @property
    def requests(self) -> list[VcrRequest]:
        return [self._request(entry.request) for entry in self._entries()]

    @property
    def responses(self) -> list[dict[str, Any]]:
        from cuemark.storage.importers.vcr_writing import response_of

        return [response_of(entry.response) for entry in self._entries()]

    @property
    def data(self) -> list[tuple[VcrRequest, dict[str, Any]]]:
        return list(zip(self.requests, self.responses, strict=True))

    @property
    def play_counts(self) -> Counter[int]:
        return Counter(index for index, entry in enumerate(self._entries()) if entry.is_played)

    @property
    def play_count(self) -> int:
        return self.play_counts.total()

    @property
    def all_played(self) -> bool:
        file, uses = self._session.file, self._session.uses
        if file and not self._session.saver:  # suites ask after each test, and this decodes nothing
            return not file.count_unused(one for use in uses for one in (use.recording, use.replaces))
        return all(entry.is_played for entry in self._entries())

    @property
    def dirty(self) -> bool:
        return self._session.has_new_answers

    def __len__(self) -> int:
        return len(self._entries())

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"With vcr_marker = true this is cuemark's cassette, which lacks vcrpy's {name!r}. "
            "The `cassette` fixture has the test's calls."
        )
