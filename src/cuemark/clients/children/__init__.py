"""Following a cassette into child processes."""
