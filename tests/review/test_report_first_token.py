import time

import httpx2
from pages import contents


def test_a_real_servers_time_to_the_first_token_is_what_its_client_measures(
    local_provider, record, path, report
):
    # The server must read a long prompt first. It may send a frame with no content before that.
    body = {
        "model": "m",
        "input": f"{time.time()} {'Count on. ' * 60}",
        "max_output_tokens": 40,
        "stream": True,
    }
    with record(), httpx2.Client(timeout=120) as client:
        start = time.perf_counter()
        with client.stream("POST", f"{local_provider}/v1/responses", json=body) as response:
            tokens_ms = [
                (time.perf_counter() - start) * 1000
                for line in response.iter_lines()
                if line.startswith("data:") and "output_text.delta" in line
            ]
    [call] = contents(report(path))[1][0]["calls"]
    assert tokens_ms[0] / 2 - 250 < call["frames"]["first_token_ms"] <= tokens_ms[0] + 1
