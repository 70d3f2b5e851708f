"""Judging whether calls kept their prompt cache."""
