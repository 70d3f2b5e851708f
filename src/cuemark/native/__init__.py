"""Leading clients that have no adapter to the forward proxy: C and Rust ones, and Python's own sockets."""
