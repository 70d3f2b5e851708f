"""SHIM"""

from cuemark.clients.proxy.server import CassetteServer as CassetteServer

__all__ = ["CassetteServer"]
