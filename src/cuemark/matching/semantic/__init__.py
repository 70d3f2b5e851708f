"""Finding a recording whose prompt is worded differently."""
