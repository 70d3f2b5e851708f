"""What each provider's API looks like on the wire, and the key of a call."""
