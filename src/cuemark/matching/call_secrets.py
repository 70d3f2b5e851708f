"""SHIM"""

from cuemark.matching.keying import hidden_tenant, tenant_digest

__all__ = ["hidden_tenant", "tenant_digest"]
