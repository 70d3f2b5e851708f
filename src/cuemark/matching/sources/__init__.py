"""The ways to find a recording whose key is not the request's own."""
