import json

usage = {"prompt_tokens": 4000, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 0}}
response = {"choices": [{"message": {"role": "assistant", "content": "Yes."}}], "usage": usage}
with open("calls.jsonl", "w") as log:
    for minute in range(10, 60):
        now = f"2027-01-04T09:{minute}:00"
        system = {"role": "system", "content": f"It is {now}. " + "You work for a bicycle shop. " * 550}
        request = {"model": "gpt-4.1", "messages": [system, {"role": "user", "content": "Are you open?"}]}
        print(json.dumps({"request": request, "response": response, "timestamp": now}), file=log)
