"""SHIM"""

from cuemark.storage.redis_ import SCHEMES

__all__ = ["SCHEMES"]
