"""The one decision about each call: replay it, record it, let it pass, or miss."""
