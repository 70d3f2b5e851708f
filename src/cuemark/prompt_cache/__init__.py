"""Judging whether calls kept their prompt cache, and simulating one."""
