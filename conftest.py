"""What all tests and examples share: no network, no real credentials, and the real parts they use."""

import importlib.util
import os
import re
import runpy
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import needs
import not_on_windows
import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings
from scripted import Server

pytest_plugins = ["store_fixtures"]
# These pass only once tests/test_guides.py has followed their pages.
collect_ignore = ["examples/from_a_log", "examples/readme", "examples/recipes"]

ROOT = Path(__file__).parent
SHARED = ROOT.parent / "shared"  # not in the repository: the corpus, and what starts the LLM server
GUARD = ROOT / "tests" / "loopback_only"

runpy.run_path(str(GUARD / "sitecustomize.py"))
for name in list(os.environ):
    if re.fullmatch(
        r"(?i)(https?|all|no)_proxy|(OPENAI|ANTHROPIC|GOOGLE|GEMINI|GROQ|MISTRAL|CO|AWS|AZURE)_.*", name
    ):
        del os.environ[name]
os.environ.update(
    PYTHONPATH=os.pathsep.join(filter(None, [str(GUARD), os.environ.get("PYTHONPATH")])),
    PYTHONIOENCODING="utf-8",  # pytester reads a run's output so, whatever Windows's code page
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    NO_GCE_CHECK="true",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    LANGSMITH_TRACING="false",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    ORT_DISABLE_TELEMETRY="1",
    OTEL_SDK_DISABLED="true",
    DO_NOT_TRACK="1",
)

# CI tries the same examples each time. Set HYPOTHESIS_PROFILE=fuzz to search for new ones.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("fuzz", settings.get_profile("seeded"), derandomize=False, max_examples=20_000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


def pytest_ignore_collect(collection_path, config):
    """The guard cannot see native code. In a whole run, `test_without_a_network.py` runs those files."""
    is_whole_run = any(Path(argument).absolute() in (ROOT, ROOT / "tests") for argument in config.args)
    return (is_whole_run and collection_path in needs.ONLY_LOOPBACK) or None


def pytest_runtest_setup(item):
    if os.name == "nt" and "trio" in item.name:
        needs.trio()
    if os.name == "nt" and (need := not_on_windows.need_of(item)):
        pytest.skip(f"needs {need}")


@pytest.fixture(scope="session", autouse=True)
def _unsaved_responses_stay_out_of_the_users_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUEMARK_CACHE_DIR", str(tmp_path_factory.mktemp("cuemark-cache")))
        yield


@pytest.fixture
def server():
    with Server() as running:
        yield running


def _not_in_the_repository(what):
    """Even CI goes without it in a clone that has no ../shared."""
    if not SHARED.is_dir():
        pytest.skip(f"needs {what}, and there is no ../shared")
    needs.missing(what)


@pytest.fixture
def local_provider():
    """The base URL of a real LLM server. Tests take turns, or they would evict each other's prompt cache."""
    if os.name == "nt":
        pytest.skip("needs the LLM server, and Wine runs in a network of its own")
    if not (url := os.environ.get("CUEMARK_TEST_PROVIDER")):
        _not_in_the_repository("an LLM server in CUEMARK_TEST_PROVIDER")
    with FileLock(Path(tempfile.gettempdir(), f"cuemark-provider-{urlsplit(url).port}.lock")):
        yield url


@pytest.fixture(scope="session")
def corpus():
    folder = SHARED / "corpus"
    return folder if folder.is_dir() else _not_in_the_repository("the cassette corpus")


@pytest.fixture(scope="session")
def duplex():
    folder = SHARED / "duplex"
    return folder if folder.is_dir() else _not_in_the_repository("the recorded sessions")


@pytest.fixture(scope="session")
def corpus_reader(corpus):
    spec = importlib.util.spec_from_file_location("corpus_reader", corpus / "reader.py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    exec(
        compile(Path(spec.origin).read_bytes(), spec.origin, "exec"), vars(module)
    )  # writes no bytecode there
    return module
