"""The cassette file as text and as data."""
