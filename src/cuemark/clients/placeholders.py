"""Placeholder credentials in the environment of a replay, so that SDKs start and do not go looking for any.

Only those that the recording used: one more could make the app choose another provider. So a recording
watches which keys the app reads. A test that may script its answers and has no recording to go by gets all
the usual ones.
"""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import Any, Literal
from weakref import WeakSet

from cuemark.errors import CassetteError
from cuemark.llm import credential_variables
from cuemark.llm.credential_variables import is_api_key
from cuemark.matching.config.run import Run, current
from cuemark.patching import Patches
from cuemark.secrets.roles import PLACEHOLDER
from cuemark.session.session import Session
from cuemark.storage.file_view import FileView
from cuemark.wire.messages import Context
from cuemark.wire.patterns import lazy

_lock = threading.Lock()
_held: list[Collection[str]] = []
_replaced: dict[str, str | None] = {}  # each variable that we set, and what it was
_watches: list[set[str]] = []
_watching = Patches()
_listed: dict[str, str] = {}
read_in_run: set[str] = set()

# For a recording that does not say what it used. A group is filled in only if the user has set none of it.
_GROUPS = (
    ("OPENAI_API_KEY",),
    ("AZURE_OPENAI_API_KEY",),
    ("ANTHROPIC_API_KEY",),
    ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    ("GROQ_API_KEY",),
    ("MISTRAL_API_KEY",),
    ("CO_API_KEY", "COHERE_API_KEY"),
    ("DEEPSEEK_API_KEY",),
    ("OPENROUTER_API_KEY",),
    credential_variables.AWS,
)
_MORE_FOR_SCRIPTS = ("XAI_API_KEY", "CEREBRAS_API_KEY", "FIREWORKS_API_KEY", "TOGETHER_API_KEY")
_NAME = lazy(r"[^=\0]+")
_ABOUT_CREDENTIALS = lazy(r"api.?key|credential|authenticat|_TOKEN\b", re.I)

Scripting = Literal["none", "some", "all"]  # which of a cassette's tests have `cassette` and no recording
_Used = set[tuple[str, ...] | None]  # each distinct `Context.credentials`
scripted: WeakSet[Session] = WeakSet()  # those that got all the usual placeholders for a script


def _get(name: str) -> str | None:
    """Read a variable without counting it as read by the app: see `_list_names`."""
    return os.environ.get(_listed.setdefault(name, "".join([*name])))


def is_users(name: str) -> bool:
    """Whether the variable has a value that is not ours."""
    return _get(name) not in (None, "", PLACEHOLDER)


def is_holding() -> bool:
    return bool(_held)


def hold(names: Collection[str]) -> None:
    """Give each of these that has no value a placeholder, until a matching `release`."""
    with _lock:
        _held.append(names)
        for name in names:
            # CI systems pass a secret that a fork may not see as an empty string.
            if not (value := _get(name)):
                _replaced.setdefault(name, value)
                os.environ[name] = PLACEHOLDER


def release(names: Collection[str]) -> None:
    with _lock:
        _held.remove(names)
        for name in names:
            if name not in _replaced or any(name in others for others in _held):
                continue
            value = _replaced.pop(name)
            if _get(name) != PLACEHOLDER:  # the test has changed it
                continue
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _setdefault(original: Any, environ: Any, args: Any, kwargs: Any) -> Any:
    """The app's default replaces a placeholder, since without us the variable would be unset."""
    name = args[0] if args else kwargs.get("key")
    if _replaced.get(name, "") is None and environ.get(name) == PLACEHOLDER:
        del environ[name]
    return original(*args, **kwargs)


def install(module: ModuleType, patches: Patches) -> None:
    """`os.environ` has no hooks. Its class is private, and tested with Python 3.11 to 3.15."""
    patches.wrap(module._Environ, "setdefault", _setdefault)


def _list_names(original: Any, environ: object, args: Any, kwargs: Any) -> Iterator[Any]:
    """Many libraries go through all variables. `on_key_asked` tells the names that they get by identity."""
    for name in original():
        yield _listed.setdefault(name, name) if isinstance(name, str) and is_api_key(name) else name


def on_key_asked(patches: Patches, tell: Callable[[str, str], None]) -> None:
    """`tell` gets each key that the app asks for by name, and its value. That is empty if it has none."""

    def read_value(original: Any, environ: object, args: Any, kwargs: Any) -> Any:
        name, value = args[0], ""
        try:
            return (value := original(*args, **kwargs))
        finally:
            if isinstance(name, str) and is_api_key(name) and _listed.get(name) is not name:
                tell(name, value)

    patches.wrap(os._Environ, "__iter__", _list_names)
    patches.wrap(os._Environ, "__getitem__", read_value)


def _note_read(name: str, value: str) -> None:
    if value:
        for names in tuple(_watches):
            names.add(name)


def watch(names: set[str]) -> None:
    """Until `unwatch`, add to `names` each key that is set and that the app asks for by name."""
    with _lock:
        if not _watches:
            on_key_asked(_watching, _note_read)
        _watches.append(names)


def unwatch(names: set[str]) -> None:
    with _lock:
        _watches[:] = [other for other in _watches if other is not names]
        if not _watches:
            _watching.undo()


def watch_whole_run() -> Callable[[], None]:
    """Fill `read_in_run`. Returns the undoing."""

    def undo() -> None:
        unwatch(read_in_run)
        read_in_run.clear()

    watch(read_in_run)
    return undo


def _used(contexts: Iterable[Context]) -> _Used:
    return {context.credentials for context in contexts}


def _names(used: _Used) -> list[str]:
    names = {name for some in used for name in some or () if _NAME.fullmatch(name)}
    if None in used:
        for group in _GROUPS:
            if not any(map(is_users, group)):
                names.update(group)
    return list(names)


def _usual() -> list[str]:
    return [*_names({None}), *_MORE_FOR_SCRIPTS]


@lru_cache(maxsize=1024)
def _used_in(folder: Path, pattern: str, version: float) -> _Used:
    """`version` changes when the folder has to be read again."""
    used: _Used = set()
    for path in folder.glob(pattern):
        with suppress(CassetteError):  # its own test reports it
            used |= _used(FileView(path).all_contexts())
    return used


def _used_nearby(session: Session, run: Run) -> _Used:
    """What the recordings in the nearest folder that has any used."""
    path, top = session.path, Path(run.root or "", "cassettes").absolute()
    if session.kind != "block" and path.is_relative_to(top):
        folders = (folder for folder in path.parents if folder.is_relative_to(top))
        return next(filter(None, (_used_in(one, "**/*.json", run.started_at) for one in folders)), set())
    with suppress(OSError):  # any folder at all, so those below it are not searched
        return _used_in(path.parent, "*.json", os.stat(path.parent).st_mtime_ns)
    return set()


def for_a_child(session: Session) -> dict[str, str]:
    """With nothing recorded, a child's SDK must still start, so that the proxy can say what is missing."""
    is_unknown = session.is_offline and session.file and not session.file.exists
    names = _names({None}) if is_unknown and session.options.placeholders != "off" else []
    return dict.fromkeys(names, PLACEHOLDER)


def for_the_run(run: Run, root: Path) -> Callable[[], None]:
    """Set what any recording under `root` used, or see what a recording run reads. Returns the undoing."""
    options = run.resolve({})
    if not options.is_offline:
        return watch_whole_run()
    # With nothing recorded, the app must still import, so that its tests can say what is missing.
    used = _used_in(root, "**/*.json", run.started_at)
    names = _names(used | {None} if options.store or not used else used)
    hold(names)
    return partial(release, names)


class Credentials:
    """The placeholders of one cassette. A fixture's is opened again for its teardown."""

    def __init__(self, session: Session, scripting: Callable[[], Scripting] | None = None) -> None:
        self._session, self._scripting = session, scripting
        self._for_script: list[str] | None = None
        self._for_fixtures: list[str] | None = None
        self._held: list[str] | None = None
        self._read: set[str] | None = None

    def open(self) -> None:
        session = self._session
        if not session.options.is_offline:
            self._read = set()
            watch(self._read)
        elif session.options.placeholders != "off":
            used = _used(session.file.contexts()) if session.file else set()
            if session.options.store:
                used.add(None)
            # `cuemark migrate` writes a file with no calls for a test that must find no key.
            if not used and not (session.file and session.file.exists and not session.file.all_contexts()):
                used = _used_nearby(session, current())
            self._held = _names(used)
            hold(self._held)
        session.on_reply = self._hold_for_script
        if self._scripting and self._may_hold_for_script:
            scripting = self._scripting()
            # A fixture that other tests share keeps to what their recordings used, if there are any.
            if scripting == "all" or (scripting == "some" and self._held == []):
                self._hold_before_script()

    def _hold_before_script(self) -> None:
        """A recording run may need a login on disk, or the provider that the user has a key for."""
        if self._session.options.is_offline:
            self._hold_for_script()
        elif not any(map(is_users, chain(*_GROUPS))):
            self._for_fixtures = [name for name in _usual() if name not in credential_variables.AWS]
            hold(self._for_fixtures)
            scripted.add(self._session)
            self._session.script()  # which keeps a placeholder from being sent

    def end_setup(self) -> None:
        """The test's fixtures have built their clients."""
        if self._for_fixtures is not None:
            release(self._for_fixtures)
            self._for_fixtures = None

    @property
    def _may_hold_for_script(self) -> bool:
        options, file = self._session.options, self._session.file
        return options.placeholders != "off" and not (
            options.is_offline and file and file.exists and file.contexts()
        )

    def _hold_for_script(self) -> None:
        if self._for_script is None and self._may_hold_for_script:
            self._for_script = _usual()
            hold(self._for_script)
            scripted.add(self._session)

    def close(self) -> None:
        self._session.on_reply = None
        self.end_setup()
        if self._for_script is not None:
            release(self._for_script)
            self._for_script = None
        if self._held is not None:
            release(self._held)
        if self._read is not None:
            # An app may build a client that it never calls, also in a fixture that has no cassette file.
            unwatch(self._read)
            run = current()
            if self._session.kind == "fixture":
                run.keys_read |= self._read
            for call in self._session.calls:
                if not call.replayed:
                    credential_variables.add(call, self._read | run.keys_read | read_in_run)

    def explain(self, error: object) -> None:
        """Say how to record, if `error` may be an SDK that found no key because nothing is recorded."""
        session = self._session
        if self._held is None or not session.file or session.file.exists or not isinstance(error, Exception):
            return
        how = 'record="missing"' if session.kind == "block" else "pytest --cassette-record=missing"
        note = (
            f"cuemark: {session.path.name} is not recorded, so it cannot say which keys need a placeholder. "
            f"Set the real key and record it with {how}."
        )
        if _ABOUT_CREDENTIALS.search(str(error)) and note not in getattr(error, "__notes__", ()):
            error.add_note(note)
