"""Programs that call a model, each started as a child."""

import openai


async def complete(text: str) -> str:
    async with openai.AsyncOpenAI() as client:
        answer = await client.chat.completions.create(model="m", messages=[{"role": "user", "content": text}])
    return answer.choices[0].message.content


async def app(scope, receive, send):
    text = await complete(scope["path"][1:])
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": text.encode()})


if __name__ == "__main__":
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("words")
    server.tool()(complete)
    server.run()
