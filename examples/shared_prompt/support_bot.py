"""A support bot. Thirty tests share its system prompt."""

import os

import openai

SERVER = os.environ.get("CUEMARK_TEST_PROVIDER", "http://127.0.0.1:8089")
SYSTEM = "You work for a bicycle shop. Answer briefly, and offer to book a repair."


def chat(*questions):
    messages = [{"role": "system", "content": SYSTEM}]
    with openai.OpenAI(base_url=f"{SERVER}/v1") as client:
        for question in questions:
            messages.append({"role": "user", "content": question})
            answer = client.chat.completions.create(
                model="smollm2", messages=messages, max_tokens=12, temperature=0
            )
            messages.append({"role": "assistant", "content": answer.choices[0].message.content})
    return [message["content"] for message in messages[2::2]]
