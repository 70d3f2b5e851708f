interactions:
- request:
    body: '{"model":"smollm2","messages":[{"role":"system","content":"You are a geography
      tutor. Answer in one short sentence, and name only places that exist."},{"role":"user","content":"What
      is the capital of France?"}],"max_tokens":24,"temperature":0}'
    headers:
      accept:
      - application/json
      accept-encoding:
      - gzip, deflate, br
      connection:
      - keep-alive
      content-length:
      - '243'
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
        capital of France is Paris."}}],"created":1798783404,"model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion","usage":{"completion_tokens":8,"prompt_tokens":40,"total_tokens":48,"prompt_tokens_details":{"cached_tokens":6}},"id":"chatcmpl-4PqFt9h62egtNTvHREircoO2AFKFQ7y6","timings":{"cache_n":6,"prompt_n":34,"prompt_ms":782.489,"prompt_per_token_ms":23.014382352941176,"prompt_per_second":43.45109004727223,"predicted_n":8,"predicted_ms":285.627,"predicted_per_token_ms":35.703375,"predicted_per_second":28.00855661404559}}'
    headers:
      access-control-allow-origin:
      - ''
      content-length:
      - '637'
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
- request:
    body: '{"model":"smollm2","messages":[{"role":"system","content":"You are a geography
      tutor. Answer in one short sentence, and name only places that exist."},{"role":"user","content":"What
      is the capital of France?"},{"role":"assistant","content":"The capital of France
      is Paris."},{"role":"user","content":"What is the capital of Italy?"}],"max_tokens":24,"temperature":0}'
    headers:
      accept:
      - application/json
      accept-encoding:
      - gzip, deflate, br
      connection:
      - keep-alive
      content-length:
      - '366'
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
        capital of Italy is Rome."}}],"created":1798783405,"model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion","usage":{"completion_tokens":8,"prompt_tokens":65,"total_tokens":73,"prompt_tokens_details":{"cached_tokens":47}},"id":"chatcmpl-Zw1mwaTWxoGlMexUnIDPmK2VtiSGqNBH","timings":{"cache_n":47,"prompt_n":18,"prompt_ms":255.083,"prompt_per_token_ms":14.171277777777778,"prompt_per_second":70.56526699152825,"predicted_n":8,"predicted_ms":288.954,"predicted_per_token_ms":36.11925,"predicted_per_second":27.68606767859244}}'
    headers:
      access-control-allow-origin:
      - ''
      content-length:
      - '636'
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
- request:
    body: '{"model":"smollm2","messages":[{"role":"system","content":"You are a geography
      tutor. Answer in one short sentence, and name only places that exist."},{"role":"user","content":"What
      is the capital of France?"},{"role":"assistant","content":"The capital of France
      is Paris."},{"role":"user","content":"What is the capital of Italy?"},{"role":"assistant","content":"The
      capital of Italy is Rome."},{"role":"user","content":"What is the capital of
      Spain?"}],"max_tokens":24,"temperature":0}'
    headers:
      accept:
      - application/json
      accept-encoding:
      - gzip, deflate, br
      connection:
      - keep-alive
      content-length:
      - '487'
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
        capital of Spain is Madrid."}}],"created":1798783405,"model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion","usage":{"completion_tokens":8,"prompt_tokens":90,"total_tokens":98,"prompt_tokens_details":{"cached_tokens":72}},"id":"chatcmpl-RbjPA9ankWnDalDgUbs6GtU9Tonm3NKP","timings":{"cache_n":72,"prompt_n":18,"prompt_ms":265.897,"prompt_per_token_ms":14.772055555555555,"prompt_per_second":67.69538580728629,"predicted_n":8,"predicted_ms":298.977,"predicted_per_token_ms":37.372125,"predicted_per_second":26.757911143666572}}'
    headers:
      access-control-allow-origin:
      - ''
      content-length:
      - '640'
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
