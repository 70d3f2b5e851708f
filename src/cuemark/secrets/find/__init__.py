"""Finding secrets in headers, cookies, URLs, bodies and the environment."""
