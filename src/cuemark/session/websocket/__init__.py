"""Recording and replaying WebSockets. Each turn of a connection is an ordinary call."""
