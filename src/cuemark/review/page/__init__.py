"""One self-contained HTML page about the calls of many tests."""
