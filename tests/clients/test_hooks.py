"""Our patches beside other libraries', and libraries that we cannot patch."""

import subprocess
import sys
from collections import UserList
from textwrap import dedent

import pytest

from cuemark.patching import Patches


def run_python(folder, source):
    done = subprocess.run([sys.executable, "-c", dedent(source)], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_each_installer_exists(tmp_path):
    """Its name is a string, which nothing else looks up until a user imports the library."""
    printed = run_python(
        tmp_path,
        """
        from importlib import import_module
        from cuemark.clients import hooks
        for target in hooks._TARGETS:
            module, function = target.installer.rsplit(".", 1)
            if not callable(getattr(import_module(f"cuemark.clients.{module}"), function, None)):
                print(target.installer)
        """,
    )
    assert printed == ""


def test_no_name_is_patched_twice(tmp_path):
    """Two wrappers on one name would depend on the order of their installers."""
    printed = run_python(
        tmp_path,
        """
        from collections import Counter
        from contextlib import suppress
        from importlib import import_module
        from cuemark.clients import hooks
        hooks.install()
        for target in hooks._TARGETS:
            if not target.library.startswith(("dspy", "google")):  # slow to import
                with suppress(ImportError):
                    import_module(target.library)
        patches = hooks._patches._applied
        assert len(patches) > 60
        layers = {id(patch.layer) for patch in patches}
        counts = Counter((patch.owner, patch.name) for patch in patches)
        for patch in patches:
            if counts[patch.owner, patch.name] > 1 or id(patch.layer.__wrapped__) in layers:
                print(patch.owner, patch.name)
        """,
    )
    assert printed == ""


def test_a_cassette_imports_no_module_only_to_patch_it(tmp_path):
    printed = run_python(
        tmp_path,
        """
        import sys, wrapt  # some versions of wrapt import asyncio
        before = {*sys.modules}
        import cuemark
        with cuemark.use_cassette("c.json"):
            pass
        patched = {"asyncio", "http.client", "multiprocessing", "ssl", "subprocess", "urllib.request"}
        print(sorted(patched & {*sys.modules} - before))
        """,
    )
    assert printed == "[]\n"


def test_undoing_leaves_a_later_patch_in_place():
    class Client:
        def send(self):
            return "real"

    patches = Patches()
    patches.wrap(Client, "send", lambda original, instance, args, kwargs: f"ours {original()}")
    below = Client.send
    Client.send = lambda self: f"theirs {below(self)}"
    assert Client().send() == "theirs ours real"
    patches.undo()
    assert Client().send() == "theirs real"


@pytest.mark.parametrize("way", ["on the object", "on the class", "from the class's dict"])
@pytest.mark.parametrize("base", [UserList, list], ids=["python", "c"])
def test_a_wrapper_gets_the_object_however_its_method_is_called(way, base):
    kind, seen = type("Items", (base,), {}), []

    def note(original, instance, args, kwargs):
        seen.append((instance, args))
        return original(*args)

    Patches().wrap(kind, "append", note)
    items = kind()
    if way == "on the object":
        items.append(1)
    else:
        (kind.append if way == "on the class" else vars(kind)["append"])(items, 1)
    assert seen == [([1], (1,))]


def test_a_pytest_run_leaves_every_library_as_it_was(tmp_path):
    (tmp_path / "test_it.py").write_text("def test_it(cassette): pass")
    run_python(
        tmp_path,
        """
        import aiohttp, asyncio, concurrent.futures, httpcore, httpx, os, pytest, socket, ssl, threading
        import botocore.handlers, google.genai, http.client, logging, urllib.request, urllib3, uuid
        owners = [
            aiohttp.BaseConnector, aiohttp.ClientRequest, aiohttp.ClientResponse, asyncio.BaseEventLoop,
            concurrent.futures.ThreadPoolExecutor, httpcore.ConnectionPool, httpx.HTTPTransport,
            type(os.environ), socket, socket.socket, ssl.SSLContext, ssl.SSLSocket, threading.Condition,
            threading.Thread, urllib.request.AbstractHTTPHandler, urllib3.HTTPConnectionPool,
            http.client.HTTPConnection, http.client.HTTPSConnection, asyncio.StreamWriter, ssl.SSLObject,
        ]
        def state():
            return [{n: id(v) for n, v in vars(owner).items() if callable(v)} for owner in owners]
        before = state()
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        assert pytest.main(["-p", "cuemark"]) == 0
        assert state() == before
        assert botocore.handlers.uuid is uuid and not logging.getLogger("google_genai._api_client").filters
        """,
    )


@pytest.mark.parametrize("first", [True, False], ids=["imported-before", "imported-inside"])
@pytest.mark.parametrize(
    ("version", "said"), [("1.25.11", "needs urllib3 1.26 or later"), ("9.0", "not as cuemark expects")]
)
def test_an_unsupported_version_is_an_error(tmp_path, first, version, said):
    (tmp_path / "urllib3.py").write_text(f"__version__ = {version!r}")
    printed = run_python(
        tmp_path,
        f"""
        import cuemark{", urllib3" * first}
        try:
            with cuemark.use_cassette("c.json"):
                import urllib3
        except cuemark.CassetteError as error:
            print(error)
        """,
    )
    assert f"cannot intercept urllib3 {version}" in printed and said in printed
