"""One module for each API, which reads and writes its wire format."""
