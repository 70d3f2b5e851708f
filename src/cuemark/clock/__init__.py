"""Real time, and the time that the app sees."""
