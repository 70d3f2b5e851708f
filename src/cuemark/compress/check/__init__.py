"""Searching for a conversation on which a compressor breaks the cache."""
