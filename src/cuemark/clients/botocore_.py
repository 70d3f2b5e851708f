"""Learning which idempotency tokens botocore makes up.

Its sessions keep their own reference to the handler that does it, and no event tells a token that it
made from one that the app gave. So we watch the `uuid` module as `botocore.handlers` sees it, where it
serves that handler alone. Tested with botocore 1.45.
"""

from __future__ import annotations

import uuid
from functools import partial
from types import ModuleType
from typing import Any

from cuemark.llm.keys import aws_tokens
from cuemark.patching import Patches


class _Uuid:
    """The `uuid` module, as one importer sees it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(uuid, name)

    def uuid4(self) -> uuid.UUID:
        aws_tokens.note(str(token := uuid.uuid4()))
        return token


def install(handlers: ModuleType, patches: Patches) -> None:
    patches.on_undo(partial(setattr, handlers, "uuid", handlers.uuid))
    vars(handlers)["uuid"] = _Uuid()
