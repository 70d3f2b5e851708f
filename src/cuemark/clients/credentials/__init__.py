"""Placeholder credentials, so that SDKs start in a replay."""
