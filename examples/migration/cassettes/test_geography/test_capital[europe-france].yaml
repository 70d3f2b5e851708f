interactions:
- request:
    body: '{"model":"smollm2","messages":[{"role":"user","content":"What is the capital
      of France?"}],"max_tokens":24,"temperature":0}'
    headers:
      accept:
      - application/json
      accept-encoding:
      - gzip, deflate, br
      connection:
      - keep-alive
      content-length:
      - '123'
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
      string: '{"choices":[{"finish_reason":"length","index":0,"message":{"role":"assistant","content":"The
        capital of France is Paris. It is a city known for its historical landmarks,
        cultural institutions, and cultural attractions."}}],"created":1798783402,"model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion","usage":{"completion_tokens":24,"prompt_tokens":37,"total_tokens":61,"prompt_tokens_details":{"cached_tokens":24}},"id":"chatcmpl-tquHwfB2m8culvfnEvKbw6aZXSKFQDkg","timings":{"cache_n":24,"prompt_n":13,"prompt_ms":236.349,"prompt_per_token_ms":18.180692307692308,"prompt_per_second":55.00340598013954,"predicted_n":24,"predicted_ms":873.492,"predicted_per_token_ms":36.3955,"predicted_per_second":27.475924221401}}'
    headers:
      access-control-allow-origin:
      - ''
      content-length:
      - '737'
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
