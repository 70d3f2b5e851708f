interactions:
- request:
    body: '{"max_tokens":24,"messages":[{"role":"user","content":"What is the capital
      of Italy?"}],"model":"smollm2","stream":true}'
    headers:
      accept:
      - application/json
      accept-encoding:
      - gzip, deflate, br
      anthropic-version:
      - '2026-10-21'
      connection:
      - keep-alive
      content-length:
      - '120'
      content-type:
      - application/json
      host:
      - 127.0.0.1:8089
      user-agent:
      - Anthropic/Python 2.25.0
      x-stainless-arch:
      - x64
      x-stainless-async:
      - 'false'
      x-stainless-helper-method:
      - stream
      x-stainless-lang:
      - python
      x-stainless-os:
      - Linux
      x-stainless-package-version:
      - 2.25.0
      x-stainless-read-timeout:
      - '600'
      x-stainless-retry-count:
      - '0'
      x-stainless-runtime:
      - CPython
      x-stainless-runtime-version:
      - 3.11.7
      x-stainless-stream-helper:
      - messages
      x-stainless-timeout:
      - NOT_GIVEN
    method: POST
    uri: http://127.0.0.1:8089/v1/messages
  response:
    body:
      string: 'event: message_start

        data: {"type":"message_start","message":{"id":"chatcmpl-A9QxCkqMNlVaQezUJSmy6OFx6kmLTs7W","type":"message","role":"assistant","content":[],"model":"smollm2","stop_reason":null,"stop_sequence":null,"usage":{"cache_read_input_tokens":36,"input_tokens":1,"output_tokens":0}}}


        event: content_block_start

        data: {"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"The"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        capital"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        of"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        Italy"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        is"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        Rome"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"."}}


        event: content_block_stop

        data: {"type":"content_block_stop","index":0}


        event: message_delta

        data: {"type":"message_delta","delta":{"stop_reason":"end_turn","stop_sequence":null},"usage":{"output_tokens":8}}


        event: message_stop

        data: {"type":"message_stop"}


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
