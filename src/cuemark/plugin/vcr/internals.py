"""What the plugin and `cuemark migrate` patch in vcrpy, and the private names of it that they read.

vcrpy has no hook for a replayed call, and no public way to replace or watch the opening of a cassette.
Tested with vcrpy 6 to 10. Two more places depend on its insides and cannot import this module: the guard on
unmarked calls wraps the entering of a block, and the `sitecustomize` of a migration looks for `_load`.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook

from cuemark.patching import Patches, Wrapper

_GIVEN = "cuemark_given"


def is_cassette(value: object) -> bool:
    return hasattr(value, "play_response") and hasattr(value, "_path")


def path_of(cassette: Any) -> str:
    return str(cassette._path)


def saved_and_loaded(cassette: Any, request: Any, response: Any) -> Any:
    """`request` as it would come back from a file, through the cassette's serializer."""
    serializing = import_module("vcr.serialize")
    text = serializing.serialize({"requests": [request], "responses": [response]}, cassette._serializer)
    return serializing.deserialize(text, cassette._serializer)[0][0]


def watch_calls(cassette: Any, note: Callable[[Any, Any, bool], None]) -> None:
    """Have one cassette tell `note` each request, its response, and whether that was replayed."""
    # Every recorded call passes through the first in version 10, and through `append` in versions 6 to 9.
    adding = "_append_filtered_request" if hasattr(cassette, "_append_filtered_request") else "append"
    play, add = cassette.play_response, getattr(cassette, adding)

    def played(request: Any) -> Any:
        response = play(request)
        note(request, response, True)
        return response

    def added(request: Any, response: Any) -> None:
        add(request, response)
        note(request, response, False)

    cassette.play_response = played
    setattr(cassette, adding, added)


def replace_blocks(
    vcr: ModuleType,
    patches: Patches,
    block_for: Callable[[str, Mapping[str, Any]], AbstractContextManager[Any]],
    view: Callable[[Any, bool], object],
) -> None:
    """Make `vcr.use_cassette` enter and leave `block_for(path, options)` in place of its own cassette.

    vcrpy still works out the path, and decorates. `view` makes the value of the `with` statement from that of
    our block, and from whether a decorator is to pass it to the function.
    """
    entered: weakref.WeakKeyDictionary[object, AbstractContextManager[Any]] = weakref.WeakKeyDictionary()

    def merged(merge: Any, recorder: object, args: Any, kwargs: Any) -> Any:
        """Keep the options as they were given, since merging hides the filters inside a function."""
        return {**merge(*args, **kwargs), _GIVEN: {**vars(recorder), **kwargs}}

    def enter(original: Any, context: Any, args: Any, kwargs: Any) -> object:
        __tracebackhide__ = True
        given = context._args_getter()
        if "path" not in given:
            raise TypeError("use_cassette() needs a path, unless it decorates a function.")
        path = (given.get("path_transformer") or str)(given["path"])
        block = block_for(path, given.get(_GIVEN, {}))
        value = block.__enter__()
        entered[context] = block
        return view(value, given.get("inject", False))

    def leave(original: Any, context: object, args: Any, kwargs: Any) -> None:
        __tracebackhide__ = True
        entered.pop(context).__exit__(*args)

    patches.wrap(vcr.VCR, "get_merged_config", merged)
    patches.wrap(vcr.cassette.CassetteContextDecorator, "__enter__", enter)
    patches.wrap(vcr.cassette.CassetteContextDecorator, "__exit__", leave)


def replay_only(
    *,
    on_options: Callable[[Mapping[str, Any]], None],
    on_requests_read: Callable[[], None],
    on_close: Callable[[], None],
    on_refusal: Callable[[Any], None],
    load: Wrapper,
    append: Wrapper,
    matches: Wrapper,
    can_play: Wrapper,
    play: Wrapper,
) -> None:
    """Keep vcrpy from recording or saving for the rest of this process, and watch all its cassettes.

    `on_refusal` is given the error for a request that has no match. The last five wrap a cassette's methods.
    """
    wrap = Patches().wrap

    def merged(original: Any, recorder: Any, args: Any, kwargs: Any) -> Any:
        on_options(vars(recorder) | kwargs)
        return original(*args, **kwargs | {"record_mode": "none"})

    def without_rewriting(original: Any, instance: None, args: Any, kwargs: Any) -> Any:
        """In its "rewrite" mode, pytest-recording deletes the file before vcrpy sees it."""
        return {**original(*args, **kwargs), "record_mode": "none"}

    def requests(original: Callable[[Any], Any], cassette: Any) -> Any:
        on_requests_read()
        return original(cassette)

    def loading(original: Any, cassette: Any, args: Any, kwargs: Any) -> Any:
        cassette.record_mode = import_module("vcr.record_mode").RecordMode.NONE
        return load(original, cassette, args, kwargs)

    def refusing(original: Any, error: Any, args: Any, kwargs: Any) -> None:
        original(*args, **kwargs)
        on_refusal(error)

    def patch(vcr: ModuleType) -> None:
        cassette = vcr.cassette.Cassette
        wrap(vcr.VCR, "get_merged_config", merged)
        cassette.requests = property(partial(requests, cassette.requests.fget))
        wrap(cassette, "_load", loading)
        wrap(cassette, "append", append)
        wrap(cassette, "_responses", matches)
        wrap(cassette, "can_play_response_for", can_play)
        wrap(cassette, "_save", lambda *_: on_close())
        wrap(cassette, "play_response", play)
        wrap(vcr.errors.CannotOverwriteExistingCassetteException, "__init__", refusing)

    register_post_import_hook(patch, "vcr")
    register_post_import_hook(
        lambda module: wrap(module, "merge_kwargs", without_rewriting), "pytest_recording._vcr"
    )
