"""Where cassettes live, and which test owns each."""
