interactions:
- request:
    body: '{"model":"smollm2","messages":[{"role":"user","content":"What is the capital
      of Japan?"}],"max_tokens":24,"temperature":0}'
    headers:
      accept:
      - application/json
      accept-encoding:
      - gzip, deflate, br
      connection:
      - keep-alive
      content-length:
      - '122'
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
      string: '{"choices":[{"finish_reason":"stop","index":0,"message":{"role":"assistant","content":"The
        capital of Japan is Tokyo."}}],"created":1798783403,"model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion","usage":{"completion_tokens":8,"prompt_tokens":37,"total_tokens":45,"prompt_tokens_details":{"cached_tokens":29}},"id":"chatcmpl-0pM1iq7azLOXEHSUaXopNtaHI8waJMqx","timings":{"cache_n":29,"prompt_n":8,"prompt_ms":196.103,"prompt_per_token_ms":24.512875,"prompt_per_second":40.794888400483416,"predicted_n":8,"predicted_ms":267.764,"predicted_per_token_ms":33.4705,"predicted_per_second":29.877055914910144}}'
    headers:
      access-control-allow-origin:
      - ''
      content-length:
      - '628'
      content-type:
      - application/json; charset=utf-8
      keep-alive:
      - timeout=5, max=100
      server:
      - llama.cpp
    http_version: HTTP/1.1
    status:
      code: 200
      message: OK
version: 1
