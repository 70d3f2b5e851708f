import asyncio
import os
import sys

import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client


@pytest.mark.cassette
def test_tool():
    async def call():
        env = {name: os.environ[name] for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY", "PYTHONPATH")}
        server = StdioServerParameters(command=sys.executable, args=["servers.py"], env=env)
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await session.initialize()
            return await session.call_tool("complete", {"text": os.environ.get("WORD", "hello")})

    assert asyncio.run(call()).content[0].text == "HELLO"
