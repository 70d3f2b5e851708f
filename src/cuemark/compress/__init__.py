"""Compressing a conversation without touching its cached prefix."""
