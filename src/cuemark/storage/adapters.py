"""SHIM"""

from cuemark.storage.caches import adapt, set_plain

__all__ = ["adapt", "set_plain"]
