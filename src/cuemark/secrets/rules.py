"""SHIM"""

from cuemark.secrets.roles import Rules

__all__ = ["Rules"]
