import openai


def ask(question):
    with openai.OpenAI() as client:
        messages = [{"role": "user", "content": question}]
        settings = {"model": "gpt-4.1-mini", "temperature": 0, "max_completion_tokens": 12}
        return client.chat.completions.create(messages=messages, **settings).choices[0].message.content
