"""Scripted answers in each API's shape: `whole` for a plain call, and `events` for a stream."""
