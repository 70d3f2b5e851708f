import openai


def ask(question):
    messages = [{"role": "user", "content": question}]
    answer = openai.OpenAI().chat.completions.create(model="gpt-4.1", messages=messages, temperature=0)
    return answer.choices[0].message.content


def test_a_scripted_answer(cassette):
    cassette.reply("Until noon.")
    assert ask("Are you open on Saturday?") == "Until noon."
