"""The conversation model, which knows no HTTP and no API."""
