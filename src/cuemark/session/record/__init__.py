"""Keeping live answers, and saving them."""
