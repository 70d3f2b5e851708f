"""What AWS's and Google's SDKs do above HTTP that a replay must follow: made-up tokens, and logins."""

from __future__ import annotations

import logging
import os
import uuid
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from cuemark.clients import placeholders
from cuemark.clients.ownership import ownership
from cuemark.llm.endpoints import resolve
from cuemark.llm.keys import aws_tokens
from cuemark.patching import Patches
from cuemark.secrets.roles import PLACEHOLDER
from cuemark.session.session import Session

_being_built: ContextVar[object] = ContextVar("cuemark.genai_client", default=None)


class _Uuid:
    """The `uuid` module, as one importer sees it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(uuid, name)

    def uuid4(self) -> uuid.UUID:
        aws_tokens.note(str(token := uuid.uuid4()))
        return token


def install_botocore(handlers: ModuleType, patches: Patches) -> None:
    """Learn which idempotency tokens botocore makes up.

    Its sessions keep their own reference to the handler that does it, and no event tells a token that it
    made from one that the app gave. So we watch the `uuid` module as `botocore.handlers` sees it, where it
    serves that handler alone. Tested with botocore 1.45.
    """
    patches.on_undo(partial(setattr, handlers, "uuid", handlers.uuid))
    vars(handlers)["uuid"] = _Uuid()


def _google_login(original: Any, module: None, args: Any, kwargs: Any) -> Any:
    if not placeholders.is_holding() or ownership.owner().may_go_live:
        return original(*args, **kwargs)
    login = import_module("google.oauth2.credentials").Credentials(PLACEHOLDER)
    login.refresh = lambda request: None
    return login, os.environ.get("GOOGLE_CLOUD_PROJECT", PLACEHOLDER)


def install_google_auth(auth: ModuleType, patches: Patches) -> None:
    patches.wrap(auth, "default", _google_login)


def _needs_a_project(session: Session) -> bool:
    """Whether its calls to Vertex were recorded with a project. If it has none, whether it is scripted."""
    urls = [one.request.url for one in (session.file.own() if session.file else ()) if one.request]
    if to_vertex := [url for url in urls if resolve(url).provider == "vertex"]:
        return all("/projects/" in url for url in to_vertex)
    return session in placeholders.scripted


def _build_genai_client(init: Any, client: object, args: Any, kwargs: Any) -> None:
    token = _being_built.set(client)
    try:
        init(*args, **kwargs)
    finally:
        _being_built.reset(token)


def _genai_key(original: Any, module: None, args: Any, kwargs: Any) -> Any:
    """Any key puts a Vertex client that has no project in express mode, whose URLs are different."""
    key = original(*args, **kwargs)
    is_ours = key == PLACEHOLDER and getattr(_being_built.get(), "vertexai", False)
    return None if is_ours and any(map(_needs_a_project, ownership.owner().sessions)) else key


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Apps read either variable, so both may have a placeholder."""
    is_about_both = str(record.msg).startswith("Both GOOGLE_API_KEY and GEMINI_API_KEY")
    return not is_about_both or all(map(placeholders.is_users, ("GOOGLE_API_KEY", "GEMINI_API_KEY")))


def install_genai(module: ModuleType, patches: Patches) -> None:
    """No public name says where a client's key came from. Tested with google-genai 3.12."""
    logger = logging.getLogger("google_genai._api_client")
    logger.addFilter(_is_worth_logging)
    patches.on_undo(lambda: logger.removeFilter(_is_worth_logging))
    if hasattr(module, "get_env_api_key"):
        patches.wrap(module.BaseApiClient, "__init__", _build_genai_client)
        patches.wrap(module, "get_env_api_key", _genai_key)
