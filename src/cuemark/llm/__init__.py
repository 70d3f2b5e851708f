"""What a call to a model says, costs and is keyed by."""
