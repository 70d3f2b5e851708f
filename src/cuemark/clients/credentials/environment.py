"""SHIM"""

from cuemark.clients.placeholders import hold as hold
from cuemark.clients.placeholders import release as release

__all__ = ["hold", "release"]
