"""The calls in a file that is not being replayed: a cassette of any recorder's, or a log."""
