"""curl_cffi and pycurl. libcurl reads no variable for its roots, and options override its proxy variables.

So the app's options are noted as it sets them, and ours are set just before each transfer.
"""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from cuemark.clients.native import variables
from cuemark.clients.ownership import ownership
from cuemark.clients.proxy import authority, tokens
from cuemark.clients.proxy.network import unverified
from cuemark.patching import Patches

_URL, _PROXY, _NOPROXY, _CAINFO, _SSL_VERIFYPEER = 10002, 10004, 10177, 10065, 64
_STATE = "cuemark_state"


@dataclass
class _HandleState:
    options: dict[int, Any] = field(default_factory=dict)
    is_decided: bool = False  # an adapter above has the call, which may be sent on another thread
    is_changed: bool = False


def _state(handle: object) -> _HandleState:
    state: _HandleState = vars(handle).setdefault(_STATE, _HandleState())
    return state


def _note(handle: object, option: int, value: Any) -> None:
    if option in (_URL, _PROXY, _NOPROXY, _CAINFO, _SSL_VERIFYPEER):
        is_text = isinstance(value, bytes | os.PathLike)
        _state(handle).options[option] = os.fsdecode(value) if is_text else value
    if option == _URL:
        _state(handle).is_decided = ownership.sending.get()


def _prepare(handle: Any, usual_roots: str = "") -> None:
    state = _state(handle)
    given, url = dict(state.options), state.options.get(_URL) or ""
    parts = urlsplit(url if "://" in url else f"http://{url}")
    if parts.scheme not in ("http", "https", "ws", "wss"):
        return
    roots = given.get(_CAINFO) or usual_roots
    context = None if given.get(_SSL_VERIFYPEER, True) else unverified()
    network = tokens.network_of(given.get(_PROXY), roots, context)
    if proxy := None if state.is_decided else variables.proxy_url(network, parts.geturl()):
        ours = {_PROXY: proxy, _NOPROXY: "", _CAINFO: authority.bundle(roots)}
    elif state.is_changed or state.is_decided or variables.are_set():
        own = network.proxy_for(parts.hostname or "", parts.port, tls=parts.scheme.endswith("s"))
        ours = {_PROXY: own or "", _NOPROXY: given.get(_NOPROXY) or ""}
        ours |= {_CAINFO: roots or authority.usual_roots()} if state.is_changed else {}
    else:
        return
    for option, value in ours.items():
        handle.setopt(option, value)
    state.options, state.is_changed = given, True


def _setopt(setopt: Any, handle: object, args: Any, kwargs: Any) -> Any:
    _note(handle, *args, **kwargs)
    return setopt(*args, **kwargs)


def _reset(reset: Any, handle: object, args: Any, kwargs: Any) -> Any:
    vars(handle).pop(_STATE, None)
    return reset(*args, **kwargs)


def _duphandle(duplicate: Any, handle: object, args: Any, kwargs: Any) -> Any:
    twin, state = duplicate(*args, **kwargs), _state(handle)
    vars(twin)[_STATE] = _HandleState(dict(state.options), state.is_decided, state.is_changed)
    return twin


def _before_transfer(original: Any, handle: Any, args: Any, kwargs: Any) -> Any:
    _prepare(handle, handle._cacert)
    return original(*args, **kwargs)


def install_curl_cffi(module: ModuleType, patches: Patches) -> None:
    """Only the private `_ensure_cacert` comes before both sync and async transfers. Tested with 0.18."""
    patches.wrap(module.Curl, "setopt", _setopt)
    patches.wrap(module.Curl, "reset", _reset)
    patches.wrap(module.Curl, "duphandle", _duphandle)
    patches.wrap(module.Curl, "_ensure_cacert", _before_transfer)


def _perform(perform: Any, handle: object, args: Any, kwargs: Any) -> Any:
    _prepare(handle)
    return perform(*args, **kwargs)


def _add_handle(add: Any, multi: object, args: Any, kwargs: Any) -> Any:
    if args and _STATE in getattr(args[0], "__dict__", ()):
        _prepare(args[0])
    return add(*args, **kwargs)


def install_pycurl(module: ModuleType, patches: Patches) -> None:
    """Its classes cannot be patched, so subclasses take their names."""
    if type(module) is not ModuleType:  # pytest-recording has put an imitation in its place
        module = sys.modules["pytest_recording.network"].pycurl
    handle = patches.subclass(module, "Curl")
    for name in ("setopt", "setopt_string"):
        patches.wrap(handle, name, _setopt)
    patches.wrap(handle, "reset", _reset)
    patches.wrap(handle, "duphandle", _duphandle)
    for name in ("perform", "perform_rb", "perform_rs"):
        patches.wrap(handle, name, _perform)
    patches.wrap(patches.subclass(module, "CurlMulti"), "add_handle", _add_handle)
    if hasattr(module, "AsyncCurlMulti"):
        patches.wrap(module.AsyncCurlMulti, "add_handle", _add_handle)


def install_pytest_recording(network: ModuleType, patches: Patches) -> None:
    """Its imitation of a handle holds one of the class that pycurl had at first."""

    def init(original: Any, imitation: object, args: Any, kwargs: Any) -> Any:
        return original(*args, **kwargs) if args or kwargs else original(network.pycurl.Curl())

    if getattr(network, "Curl", None):
        patches.wrap(network.Curl, "__init__", init)
