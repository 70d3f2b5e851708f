"""From the JSON of any API to the conversation model."""
