version: 1
interactions: []
grpc_interactions:
- request:
    method: /test.Echo/unary_unary
    metadata:
      x-region:
      - eu
    body:
      type: binary
      content: "220161"
  response:
    status_code: 0
    status_message: OK
    metadata: {}
    body:
      type: binary
      content: "220141"
  json_debug:
    request:
      name: a
    response:
      name: A
  recorded_at: 2027-01-02T09:57:23.160800+00:00
- request:
    method: /test.Echo/unary_unary
    metadata: {}
    body:
      type: binary
      content: "220162"
  response:
    status_code: 0
    status_message: OK
    metadata: {}
    body:
      type: binary
      content: "220142"
  json_debug:
    request:
      name: b
    response:
      name: B
  recorded_at: 2027-01-02T09:57:23.161889+00:00
- request:
    method: /test.Echo/unary_stream
    metadata: {}
    body:
      type: binary
      content: "220161"
  response:
    status_code: 0
    status_message: OK
    metadata: {}
    body:
      type: binary
      content: "00000003220141000000051801220141000000051802220141"
  recorded_at: 2027-01-02T09:57:23.162760+00:00
- request:
    method: /test.Echo/stream_unary
    metadata: {}
    body:
      type: binary
      content: "0000000322016100000003220162"
  response:
    status_code: 0
    status_message: OK
    metadata: {}
    body:
      type: binary
      content: "22024142"
  json_debug:
    response:
      name: AB
  recorded_at: 2027-01-02T09:57:23.163660+00:00
- request:
    method: /test.Echo/stream_stream
    metadata: {}
    body:
      type: binary
      content: "0000000322016100000003220162"
  response:
    status_code: 0
    status_message: OK
    metadata: {}
    body:
      type: binary
      content: "0000000322014100000005180122014100000003220142000000051801220142000000052203627965"
  recorded_at: 2027-01-02T09:57:23.165021+00:00
- request:
    method: /xai_api.Chat/GetCompletion
    metadata: {}
    body:
      type: binary
      content: 0a080a040a0248691001120667726f6b2d344001
  response:
    status_code: 0
    status_message: OK
    metadata: {}
    body:
      type: binary
      content: >-
        0a027231121308031a0f0a0b48656c6c6f20746865726510022a060880e2cfaa06320667726f6b2d344a06080210093804
  json_debug:
    request:
      messages:
      - content:
        - text: Hi
        role: ROLE_USER
      model: grok-4
      "n": 1
    response:
      id: r1
      outputs:
      - finish_reason: REASON_STOP
        message:
          content: Hello there
          role: ROLE_ASSISTANT
      created: 2023-11-14T22:13:20Z
      model: grok-4
      usage:
        completion_tokens: 2
        prompt_tokens: 9
        cached_prompt_text_tokens: 4
  recorded_at: 2027-01-02T09:57:23.166764+00:00
- request:
    method: /xai_api.Chat/GetCompletionChunk
    metadata: {}
    body:
      type: binary
      content: 0a080a040a0248691001120667726f6b2d344001
  response:
    status_code: 0
    status_message: OK
    metadata: {}
    body:
      type: binary
      content: >-
        000000290a027231120b0a090a0548656c6c6f10021a060880e2cfaa06220667726f6b2d3432060802100938040000002a0a027231120c0a0a0a0620746865726510021a060880e2cfaa06220667726f6b2d343206080210093804000000240a02723112060a02100218031a060880e2cfaa06220667726f6b2d343206080210093804
  recorded_at: 2027-01-02T09:57:23.168153+00:00
