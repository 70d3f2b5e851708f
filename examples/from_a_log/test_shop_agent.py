from shop_agent import chat


def test_a_visit_keeps_the_prompt_cache(cassette, prompt_cache):
    cassette.reply_from("incidents/calls-visit-1.json")
    assert chat(["Where is order 7?", "Can I return it?"]) == "Yes, for 30 days."
    prompt_cache.assert_holds()
