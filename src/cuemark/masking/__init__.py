"""What is left out of a stored request: secrets and volatile parts."""
