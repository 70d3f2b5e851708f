"""SHIM"""

from cuemark.matching.config.options import checked_matcher as matcher

__all__ = ["matcher"]
