"""Explaining why a request has no recording."""
