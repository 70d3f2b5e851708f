"""Leading clients that are written in C or Rust to the forward proxy."""
