interactions:
- request:
    body: '{"model":"smollm2","stream":true,"messages":[{"role":"user","content":"What
      is the capital of Italy?"}],"max_tokens":24,"temperature":0}'
    headers:
      accept:
      - application/json
      accept-encoding:
      - gzip, deflate, br
      connection:
      - keep-alive
      content-length:
      - '136'
      content-type:
      - application/json
      host:
      - 127.0.0.1:8089
      user-agent:
      - OpenAI/Python 3.77.0
      x-stainless-arch:
      - x64
      x-stainless-async:
      - 'false'
      x-stainless-lang:
      - python
      x-stainless-os:
      - Linux
      x-stainless-package-version:
      - 3.77.0
      x-stainless-read-timeout:
      - '600'
      x-stainless-retry-count:
      - '0'
      x-stainless-runtime:
      - CPython
      x-stainless-runtime-version:
      - 3.11.7
    method: POST
    uri: http://127.0.0.1:8089/v1/chat/completions
  response:
    body:
      string: 'data: {"choices":[{"finish_reason":null,"index":0,"delta":{"role":"assistant","content":null}}],"created":1798783405,"id":"chatcmpl-Is2Z5RT85kC4QGvSxOQtnNtRsu8CFXiB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"The"}}],"created":1798783405,"id":"chatcmpl-Is2Z5RT85kC4QGvSxOQtnNtRsu8CFXiB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" capital"}}],"created":1798783405,"id":"chatcmpl-Is2Z5RT85kC4QGvSxOQtnNtRsu8CFXiB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" of"}}],"created":1798783405,"id":"chatcmpl-Is2Z5RT85kC4QGvSxOQtnNtRsu8CFXiB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" Italy"}}],"created":1798783405,"id":"chatcmpl-Is2Z5RT85kC4QGvSxOQtnNtRsu8CFXiB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" is"}}],"created":1798783405,"id":"chatcmpl-Is2Z5RT85kC4QGvSxOQtnNtRsu8CFXiB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" Rome"}}],"created":1798783405,"id":"chatcmpl-Is2Z5RT85kC4QGvSxOQtnNtRsu8CFXiB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"."}}],"created":1798783406,"id":"chatcmpl-Is2Z5RT85kC4QGvSxOQtnNtRsu8CFXiB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":"stop","index":0,"delta":{}}],"created":1798783406,"id":"chatcmpl-Is2Z5RT85kC4QGvSxOQtnNtRsu8CFXiB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk","timings":{"cache_n":29,"prompt_n":8,"prompt_ms":113.688,"prompt_per_token_ms":14.211,"prompt_per_second":70.36802476954472,"predicted_n":8,"predicted_ms":279.0,"predicted_per_token_ms":34.875,"predicted_per_second":28.67383512544803}}


        data: [DONE]


        '
    headers:
      access-control-allow-origin:
      - ''
      content-type:
      - text/event-stream
      keep-alive:
      - timeout=5, max=100
      server:
      - llama.cpp
      transfer-encoding:
      - chunked
    http_version: HTTP/1.1
    status:
      code: 200
      message: OK
version: 1
