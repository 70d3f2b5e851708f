"""Finding the recording for a request, and explaining a miss."""
