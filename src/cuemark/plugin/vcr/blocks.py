"""Plain `vcr.use_cassette`. vcrpy still works out the path and decorates; only entering and leaving are ours.

It has no public way to replace those. Tested with vcrpy 6, 8 and 10.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

from cuemark.patching import Patches
from cuemark.plugin.vcr.view import VcrCassette
from cuemark.session.cassette import Cassette, log_of
from cuemark.session.session import Session

OpenBlock = AbstractContextManager[Cassette]
_GIVEN = "cuemark_given"


def install(
    vcr: ModuleType, patches: Patches, block_for: Callable[[str, Mapping[str, Any]], OpenBlock]
) -> None:
    """`block_for` is given vcrpy's path and options."""
    entered: weakref.WeakKeyDictionary[object, OpenBlock] = weakref.WeakKeyDictionary()

    def merged(merge: Any, recorder: object, args: Any, kwargs: Any) -> Any:
        """The merged options hide the filters inside a function."""
        return {**merge(*args, **kwargs), _GIVEN: {**vars(recorder), **kwargs}}

    def enter(original: Any, context: Any, args: Any, kwargs: Any) -> VcrCassette:
        __tracebackhide__ = True
        given = context._args_getter()
        if "path" not in given:
            raise TypeError("use_cassette() needs a path, unless it decorates a function.")
        path = (given.get("path_transformer") or str)(given["path"])
        block = block_for(path, given.get(_GIVEN, {}))
        session = log_of(block.__enter__())
        assert isinstance(session, Session)
        entered[context] = block
        return VcrCassette(session, inject=given.get("inject", False))

    def leave(original: Any, context: object, args: Any, kwargs: Any) -> None:
        __tracebackhide__ = True
        entered.pop(context).__exit__(*args)

    patches.wrap(vcr.VCR, "get_merged_config", merged)
    patches.wrap(vcr.cassette.CassetteContextDecorator, "__enter__", enter)
    patches.wrap(vcr.cassette.CassetteContextDecorator, "__exit__", leave)
