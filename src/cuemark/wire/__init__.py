"""Requests, responses, frames and their encodings. Nothing here does I/O."""
