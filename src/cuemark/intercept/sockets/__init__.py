"""WebSocket clients. Each is given a connection to a `Link`, which stands between it and the server."""
