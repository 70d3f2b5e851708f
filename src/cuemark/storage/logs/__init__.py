"""Reading the logs that teams keep of their LLM traffic."""
