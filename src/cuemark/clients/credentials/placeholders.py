"""SHIM"""

from cuemark.clients.placeholders import Scripting as Scripting
from cuemark.clients.placeholders import for_the_run as for_the_run

__all__ = ["Scripting", "for_the_run"]
