"""Which calls a cassette records, lets pass or makes up an answer for."""
