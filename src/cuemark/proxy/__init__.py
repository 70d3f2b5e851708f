"""Cassettes served over HTTP: by a forward proxy, and under base URLs by `CassetteServer`."""
