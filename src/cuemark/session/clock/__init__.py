"""The time that the app sees: virtual time and the recorded clock."""
