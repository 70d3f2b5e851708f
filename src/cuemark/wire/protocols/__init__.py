"""The binary protocols: AWS event streams, gRPC and WebSockets."""
