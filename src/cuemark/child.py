"""What a Python child runs to join the cassette that started it."""
