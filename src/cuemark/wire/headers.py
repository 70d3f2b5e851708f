"""SHIM"""

from cuemark.wire.messages import from_lines, from_wire, grouped, host_and_port, to_wire

__all__ = ["from_lines", "from_wire", "grouped", "host_and_port", "to_wire"]
