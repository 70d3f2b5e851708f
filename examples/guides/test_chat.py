import anthropic

POLICY = "You work for a bicycle shop. Be brief, and offer to book a repair. " * 100


def chat(*questions, system=POLICY):
    client, messages = anthropic.Anthropic(), []
    for turn, question in enumerate(questions):
        messages.append({"role": "user", "content": question})
        answer = client.messages.create(
            model="claude-sonnet-5",
            max_tokens=200,
            cache_control={"type": "ephemeral"},
            system=system.format(turn=turn),
            messages=messages,
        )
        messages.append({"role": "assistant", "content": answer.content})
    return answer.content[0].text


def test_a_booking(cassette, prompt_cache):
    cassette.reply("Shall I book a repair?")
    cassette.reply("Booked.")
    assert chat("My chain is loose.", "Yes.") == "Booked."
    prompt_cache.assert_holds()


def test_a_turn_counter(cassette, prompt_cache):
    cassette.reply("Hello.", times=2)
    chat("Hi.", "Hi again.", system="Turn {turn}. " + POLICY)
    prompt_cache.assert_holds()
