"""Finding secrets and hiding them. To scrub a text is to take its secrets out. Start at `redaction`."""
