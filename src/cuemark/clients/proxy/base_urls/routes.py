"""SHIM"""

from cuemark.clients.proxy.server import BaseUrlRoutes as BaseUrlRoutes

__all__ = ["BaseUrlRoutes"]
