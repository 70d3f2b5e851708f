"""A small agent on Anthropic's SDK, with a cached system prompt and one tool."""

POLICY = "You handle refunds for a shop. Confirm the order before you refund it. " * 80
REFUND = {"name": "refund", "input_schema": {"type": "object", "properties": {"order": {"type": "integer"}}}}


def run_agent(client, question, heading=lambda: ""):
    messages = [{"role": "user", "content": question}]
    while True:
        answer = client.messages.create(
            model="claude-sonnet-5",
            max_tokens=500,
            system=[{"type": "text", "text": heading() + POLICY, "cache_control": {"type": "ephemeral"}}],
            tools=[REFUND],
            messages=messages,
        )
        if answer.stop_reason == "max_tokens":
            return "The answer was cut off."
        if answer.stop_reason != "tool_use":
            return answer.content[-1].text
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": f"Refunded {block.input['order']}"}
            for block in answer.content
            if block.type == "tool_use"
        ]
        messages += [{"role": "assistant", "content": answer.content}, {"role": "user", "content": results}]
