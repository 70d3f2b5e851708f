"""SHIM"""

from cuemark.session.websocket.player import RecordedTurns

__all__ = ["RecordedTurns"]
