"""`CassetteServer`: a cassette under base URLs, for clients that ignore proxies."""
