"""SHIM"""

from cuemark.session.record.recorder import AsyncReadAhead, ReadAhead

__all__ = ["AsyncReadAhead", "ReadAhead"]
