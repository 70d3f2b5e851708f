"""The JSON calls in folders of cassettes, as plain data that can be edited and kept in a cache file."""

import json
from dataclasses import asdict, dataclass, replace

import cuemark


@dataclass(frozen=True)
class Exchange:
    url: str
    body: dict
    answer: list[str]  # its chunks, in Latin-1, which holds any bytes
    framing: str
    content_type: str
    status: int = 200

    def answered(self, value, status=200):
        answer = [json.dumps(value)]
        return replace(self, answer=answer, framing="whole", content_type="application/json", status=status)

    def call(self):
        """It has no time of recording, so no cache expires."""
        chunks = [chunk.encode("latin-1") for chunk in self.answer]
        response = cuemark.Response(self.status, [("content-type", self.content_type)], chunks, self.framing)
        body = json.dumps(self.body).encode()
        request = cuemark.Request("POST", self.url, {"content-type": "application/json"}, body)
        return cuemark.Call.of(cuemark.Recording(response, request))


def exchanges_in(path):
    try:
        calls = cuemark.load(path).calls
    except cuemark.CassetteError:
        return []  # the folder holds other files too
    return [
        Exchange(
            call.request.url,
            call.request.json,
            [chunk.decode("latin-1") for chunk in call.response.chunks],
            call.response.framing,
            dict(call.response.headers).get("content-type", ""),
        )
        for call in calls
        if call.status == 200 and isinstance(call.request.json, dict)
    ]


def read(folders, cache=None):
    """The calls of each file that has several. A `cache` that exists is read in place of the folders."""
    if cache and cache.exists():
        stored = json.loads(cache.read_text())
        return {name: [Exchange(**fields) for fields in calls] for name, calls in stored.items()}
    paths = [path for folder in folders for path in sorted(folder.rglob("*.yaml"))]
    files = {str(path): calls for path in paths if len(calls := exchanges_in(path)) > 1}
    if cache:
        cache.write_text(json.dumps({name: list(map(asdict, calls)) for name, calls in files.items()}))
    return files
