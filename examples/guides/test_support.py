from datetime import datetime

import openai

POLICY = "You work for a bicycle shop. Be brief, and offer to book a repair. " * 100


def chat(questions, system):
    client, history = openai.OpenAI(), []
    for question in questions:
        history.append({"role": "user", "content": question})
        messages = [{"role": "system", "content": system()}, *history]
        answer = client.chat.completions.create(model="gpt-4.1", messages=messages)
        history.append(answer.choices[0].message)


def test_the_time_in_the_system_prompt(cassette, prompt_cache):
    cassette.reply("Yes.", times=2)
    chat(["Are you open?", "Tomorrow too?"], system=lambda: f"It is {datetime.now()}. {POLICY}")
    prompt_cache.assert_holds()


def test_the_time_in_the_question(cassette, prompt_cache):
    cassette.reply("Yes.", times=2)
    chat([f"It is {datetime.now()}. Are you open?", "Tomorrow too?"], system=lambda: POLICY)
    prompt_cache.assert_holds()
    prompt_cache.assert_hit_rate(at_least=0.4)


def test_a_deliberate_change(cassette, prompt_cache):
    cassette.reply("Yes.", times=2)
    prompt_cache.expect_break("the second turn is under the weekend's rules")
    prompts = iter([POLICY, f"It is the weekend. {POLICY}"])
    chat(["Are you open?", "Tomorrow too?"], system=lambda: next(prompts))
    prompt_cache.assert_holds()
