"""SHIM"""

from cuemark.storage.caches import Storable, storable

__all__ = ["Storable", "storable"]
