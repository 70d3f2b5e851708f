"""Learning which idempotency tokens botocore makes up.

Its sessions keep their own reference to the handler that does it, and no event tells a token that it
made from one that the app gave. So we watch the `uuid` module as `botocore.handlers` sees it, where it
serves that handler alone. Tested with botocore 1.45.
"""

from __future__ import annotations

import uuid
from types import ModuleType
from typing import Any

from cuemark.patching import Patches
from cuemark.providers import aws_tokens


class _Uuid:
    """The `uuid` module, with a `uuid4` that can be patched for one importer."""

    def __getattr__(self, name: str) -> Any:
        return getattr(uuid, name)

    def uuid4(self) -> uuid.UUID:
        return uuid.uuid4()


def _noting(original: Any, instance: object, args: Any, kwargs: Any) -> Any:
    token = original(*args, **kwargs)
    aws_tokens.note(str(token))
    return token


def install(handlers: ModuleType, patches: Patches) -> None:
    if handlers.uuid is uuid:
        vars(handlers)["uuid"] = _Uuid()
    patches.wrap(handlers.uuid, "uuid4", _noting)
