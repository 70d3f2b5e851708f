"""SHIM"""

from cuemark.session.replay.order import Hold

__all__ = ["Hold"]
