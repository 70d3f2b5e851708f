"""WebSocket clients. Each is connected to a `Bridge`, which stands between it and the server."""
