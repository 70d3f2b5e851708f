"""The app's transports, mocks and servers run in a replay too."""

import json
from contextlib import ExitStack

import httpx
import httpx2
import pytest
from aiohttp import web
from scripted import Server, chat, completion, json_reply

from cuemark import CassetteMiss


@pytest.fixture(autouse=True)
def _answers(server):
    server.respond = lambda request: json_reply(completion(f"answer {len(server.requests)}"))


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_an_edit_to_the_apps_transport_is_a_miss(library, server, record, replay):
    class Signing(library.HTTPTransport):
        def handle_request(self, request):
            body = json.loads(request.read()) | {"user": user}
            return super().handle_request(library.Request("POST", request.url, json=body))

    with library.Client(transport=Signing()) as client:
        for cassette, user in ((record, "ann"), (replay, "ann")):  # noqa: B007
            with cassette():
                assert client.post(server.chat_url, json=chat()).json() == completion("answer 1")
        user = "bob"
        with pytest.raises(CassetteMiss, match="bob"), replay():
            client.post(server.chat_url, json=chat())


@pytest.mark.parametrize("mock_first", [True, False])
def test_respx_answers_first_and_what_it_lets_through_is_recorded(mock_first, server, record, replay):
    import respx

    for cassette, degrees in ((record, 20), (replay, -5)):
        with ExitStack() as stack:
            mock = respx.mock()
            for block in (mock, cassette())[:: 1 if mock_first else -1]:
                stack.enter_context(block)
            mock.get(f"{server.url}/v1/completions").respond(json=degrees)
            mock.post(server.chat_url).pass_through()
            assert httpx.get(f"{server.url}/v1/completions").json() == degrees
            assert httpx.post(server.chat_url, json=chat()).json() == completion("answer 1")
    assert len(server.requests) == 1


def gateway(provider, label):
    """An app that has a provider's path, and passes each request on."""
    app = Server()
    app.respond = lambda request: json_reply(
        [label, httpx2.post(provider.chat_url, json=request.json).json()]
    )
    return app


@pytest.mark.parametrize("is_started_inside", [True, False])
def test_the_apps_server_runs_and_its_calls_are_replayed(is_started_inside, server, record, replay):
    for cassette, label in ((record, "old"), (replay, "new"), (record, "newer"), (replay, "newest")):
        with ExitStack() as stack:
            app = None if is_started_inside else stack.enter_context(gateway(server, label))
            used = stack.enter_context(cassette())
            app = app or stack.enter_context(gateway(server, label))
            answers = [httpx2.post(app.chat_url, json=chat(text)).json() for text in "ab"]
        assert answers == [[label, completion("answer 1")], [label, completion("answer 2")]]
        assert [call.endpoint.port for call in used.calls] == [server.server_port] * 2
    assert len(server.requests) == 2


def test_a_local_model_is_not_taken_for_the_apps_server(server, record, replay):
    with gateway(server, "app") as app:
        with record():
            httpx2.post(app.chat_url, json=chat())
        with pytest.raises(CassetteMiss), replay():
            httpx2.post(server.chat_url, json=chat("straight to the model"))
    assert len(server.requests) == 1


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_an_async_server_of_the_app_runs(loop, server, record, replay):
    async def run(label):
        async def answer(request):
            return web.json_response([label, (await client.post(server.chat_url, json=chat())).json()])

        runner = web.ServerRunner(web.Server(answer))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        async with httpx2.AsyncClient() as client:
            url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1/chat/completions"
            response = await client.post(url, json=chat())
        await runner.cleanup()
        return response.json()

    for cassette, label in ((record, "old"), (replay, "new")):
        with cassette() as used:
            assert pytest.importorskip(loop).run(run(label)) == [label, completion("answer 1")]
        assert [call.endpoint.port for call in used.calls] == [server.server_port]
