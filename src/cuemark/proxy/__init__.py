"""A cassette served over HTTP, for subprocesses and browsers."""
