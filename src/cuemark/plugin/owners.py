"""SHIM"""

from cuemark.plugin.vcr.export import pytest_addoption, pytest_collection_finish, pytest_itemcollected

__all__ = ["pytest_addoption", "pytest_collection_finish", "pytest_itemcollected"]
