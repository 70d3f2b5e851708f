"""Calls that no cassette is open for. In a replay run, one to a remote model is refused."""

from __future__ import annotations

import sys
import threading
from functools import partial
from types import ModuleType
from typing import Any

from cuemark.clients.ownership.ownership import Owner
from cuemark.errors import CassetteMiss
from cuemark.llm.endpoints import resolve
from cuemark.llm.llm_calls import is_llm_call
from cuemark.matching.config.options import Options
from cuemark.patching import Patches
from cuemark.session import app_frames
from cuemark.session.decisions import Caller, Pass, Play, miss_class
from cuemark.session.replay.player import Player
from cuemark.session.routes import routing
from cuemark.wire import text
from cuemark.wire.messages import Request, Response

WAYS_OUT = (
    "To record it, make it in a test that has @pytest.mark.cassette, or in a fixture of one.\n"
    'To let it through, give the test @pytest.mark.live, or set unmarked = "live" in [tool.cuemark].'
)
_in_vcrpy: set[int] = set()  # its open cassettes


def _is_mocked_below() -> bool:
    """vcrpy and httpretty answer calls that have already passed our adapters."""
    httpretty = sys.modules.get("httpretty")
    return bool(_in_vcrpy or (httpretty and httpretty.is_enabled()))


class Outside(Owner):
    def __init__(self, options: Options) -> None:
        self.options = options
        self.is_allowed = False
        self.misses: list[CassetteMiss] = []
        self._thread = threading.current_thread()

    @property
    def may_go_live(self) -> bool:  # type: ignore[override]
        return self.is_allowed

    def decide(self, request: Request, caller: Caller, *, is_retry: bool = False) -> Pass | Play:
        __tracebackhide__ = True
        if not (reason := self._refusal(request)):
            return Pass()
        if self.options.vcr_marker:  # on vcrpy such a test may pass by expecting its call to fail
            return Play(Player(Response(0, ending="unreachable"), reason=reason))
        raise self._miss(reason, request)

    def socket(self, request: Request, caller: Caller, earlier: object = None) -> None:
        __tracebackhide__ = True
        if reason := self._refusal(request):
            raise self._miss(reason, request)

    def _miss(self, reason: str, request: Request) -> CassetteMiss:
        from cuemark.secrets.redaction import scrub_about

        scrub = partial(scrub_about, request, rules=self.options.redact)
        miss = miss_class(self._thread)(scrub(reason))
        app_frames.note(miss, scrub)
        self.misses.append(miss)
        return miss

    def _refusal(self, request: Request) -> str | None:
        if self.is_allowed or _is_mocked_below():
            return None
        endpoint = resolve(request.url, self.options.providers)
        if (
            endpoint.loopback
            or routing.role(request, endpoint, self.options) != "capture"
            or not is_llm_call(request, endpoint, request.json)
        ):
            return None
        return (
            f"A call to a model at {text.one_line(endpoint.host)} was made outside any cassette, and a "
            f"replay run never goes live.\n{WAYS_OUT}"
        )


def _enter(enter: Any, block: object, args: Any, kwargs: Any) -> Any:
    cassette = enter(*args, **kwargs)
    _in_vcrpy.add(id(block))
    return cassette


def _exit(leave: Any, block: object, args: Any, kwargs: Any) -> Any:
    _in_vcrpy.discard(id(block))
    return leave(*args, **kwargs)


def install_vcrpy(module: ModuleType, patches: Patches) -> None:
    """vcrpy answers some calls below our patches, and sends others on when it is told to record."""
    patches.wrap(module.CassetteContextDecorator, "__enter__", _enter)
    patches.wrap(module.CassetteContextDecorator, "__exit__", _exit)
