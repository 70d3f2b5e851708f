import sys

import freezegun


def freeze_time(moment, **options):
    """freezegun loads all that a lazy module offers, and some SDKs' models cannot be built under it."""
    ours = {
        *sys.stdlib_module_names,
        "_pytest",
        "pluggy",
        "pytest",
        "aiohttp",
        "anyio",
        "cuemark",
        "httpx",
        "httpx2",
        "trio",
        "urllib3",
    }
    lazy = {
        name.partition(".")[0]
        for name, module in sys.modules.copy().items()
        if "__getattr__" in getattr(module, "__dict__", ())
    }
    return freezegun.freeze_time(moment, ignore=sorted(lazy - ours), **options)
