"""Finding secrets and hiding them. To scrub is to take them out; start at `redaction`."""
