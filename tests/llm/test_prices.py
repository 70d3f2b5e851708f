"""Dollars, against genai-prices' own calculation and the providers' price lists."""

from datetime import datetime

import pytest
from cache_calls import call

from cuemark import Usage
from cuemark.llm.conversation.values import Rates
from cuemark.llm.prices import list_price, rates_of

genai_prices = pytest.importorskip("genai_prices")

AT = "2026-12-22T12:00:00+00:00"
OPENAI, ANTHROPIC = "https://api.openai.com", "https://api.anthropic.com"
GOOGLE = "https://generativelanguage.googleapis.com"


def chat(model="gpt-5", served=None, *, usage=(), base=OPENAI, at=AT, **fields):
    counts = {"prompt_tokens": 100_000, "completion_tokens": 10_000, **dict(usage)}
    answer = {"choices": [], "service_tier": served, "usage": counts}
    return call("/v1/chat/completions", {"model": model, **fields}, answer, base=base, recorded_at=at)


def claude(model="claude-opus-5", *, usage=(), base=ANTHROPIC, **fields):
    answer = {"usage": {"input_tokens": 100_000, "output_tokens": 10_000, **dict(usage)}}
    return call("/v1/messages", {"model": model, **fields}, answer, base=base, recorded_at=AT)


def gemini(model, **usage):
    path = f"/v1beta/models/{model}:generateContent"
    return call(path, {"contents": []}, {"usageMetadata": usage}, base=GOOGLE, recorded_at=AT)


def modalities(**counts):
    return [{"modality": name, "tokenCount": tokens} for name, tokens in counts.items()]


@pytest.mark.parametrize("at", ["2025-09-01T03:00:00+00:00", "2026-12-22T01:40:00+05:30", AT])
def test_every_text_model_costs_what_genai_prices_calculates(at):
    from genai_prices.data import providers

    hosts = {"openai": OPENAI, "anthropic": ANTHROPIC, "google": GOOGLE, "x-ai": "https://api.x.ai"}
    hosts |= {"deepseek": "https://api.deepseek.com", "perplexity": "https://api.perplexity.ai"}
    priced = 0
    for seller in (provider for provider in providers if provider.id in hosts):
        for model in seller.models:
            asked = chat(model.id, base=hosts[seller.id], at=at)
            for tokens in (9000, 200_000, 200_001, 300_000):
                if (cost := list_price(asked, Usage(tokens, 70, 5000, 3000), 1000)) is None:
                    continue
                hourly = None if "gpt-" in model.id else 1000  # it lacks OpenAI's longer lifetime
                counts = {"input_tokens": tokens, "output_tokens": 70, "cache_read_tokens": 5000}
                usage = genai_prices.Usage(**counts, cache_write_tokens=3000, cache_write_1h_tokens=hourly)
                when = datetime.fromisoformat(at)
                due = genai_prices.calc_price(
                    usage, model.id, provider_id=seller.id, genai_request_timestamp=when
                )
                cost = list_price(asked, Usage(tokens, 70, 5000, 3000), hourly)
                assert cost == pytest.approx(float(due.total_price)), (model.id, tokens)
                priced += 1
    assert priced > 400


def test_the_rates_add_up_to_the_cost():
    usage = {"input_tokens": 10, "output_tokens": 0, "cache_read_input_tokens": 200}
    usage |= {"cache_creation_input_tokens": 7000, "cache_creation": {"ephemeral_1h_input_tokens": 4000}}
    found = claude("claude-sonnet-4-6", usage=usage)
    rates = rates_of(found, found.usage)
    assert rates == pytest.approx(Rates(3e-6, 0.3e-6, 3.75e-6, 6e-6))
    parts = 10 * rates.input, 200 * rates.read, 3000 * rates.write, 4000 * rates.hour_write
    assert found.cost == pytest.approx(sum(parts))


def test_a_model_without_a_price_for_writes_charges_them_as_input():
    assert rates_of(chat(), Usage(9)) == pytest.approx(Rates(1.25e-6, 0.125e-6, 1.25e-6, 1.25e-6))
    assert rates_of(chat("no-such-model"), Usage(9)) is None


@pytest.mark.parametrize(
    ("found", "usual", "factor"),
    [
        (chat(served="priority"), chat(), 2),
        (chat(served="flex"), chat(), 0.5),
        (chat(service_tier="fast"), chat(), 2),
        (chat(served="default", service_tier="priority"), chat(), 1),
        (chat(served="scale"), chat(), 1),
        (chat("gpt-4.1", "flex"), chat("gpt-4.1"), 1),
        (chat("gpt-5.4", base="https://eu.api.openai.com"), chat("gpt-5.4"), 1.1),
        (chat(base="https://eu.api.openai.com"), chat(), 1),
        (claude(usage={"speed": "fast"}), claude(), 2),
        (claude(usage={"speed": "standard"}, speed="fast"), claude(), 1),
        (claude(usage={"service_tier": "batch"}), claude(), 0.5),
        (claude(usage={"service_tier": "priority"}), claude(), 1),
        (claude(usage={"inference_geo": "us"}), claude(), 1.1),
        (claude(base="https://us-east5-aiplatform.googleapis.com"), claude(), 1.1),
        (claude(base="https://aiplatform.googleapis.com"), claude(), 1),
    ],
)
def test_tiers_and_regions_have_their_own_prices(found, usual, factor):
    assert found.cost == pytest.approx(usual.cost * factor)
    assert rates_of(found, found.usage).read == pytest.approx(rates_of(usual, usual.usage).read * factor)


@pytest.mark.parametrize(
    "found",
    [
        chat(served="a-new-tier"),
        chat(served="priority", at="2025-09-01T00:00:00Z"),  # before the list has that tier
        chat(served="priority", base="https://one.openai.azure.com"),
        claude("claude-sonnet-4-6", usage={"speed": "fast"}),
        gemini("gemini-2.5-flash", promptTokenCount=9, trafficType="ON_DEMAND_PRIORITY"),
        gemini("gemini-2.5-flash-image", promptTokenCount=9, candidatesTokenCount=1290),
        chat("gpt-audio"),  # it does not say how much was sound
        chat("whisper-1"),
        chat(usage={"prompt_tokens_details": {"cached_tokens": 100_001}}),
    ],
)
def test_a_price_that_could_be_too_low_is_unknown(found):
    assert found.cost is None


def test_images_and_sound_have_their_own_prices():
    drawn = {"candidatesTokenCount": 1300, "candidatesTokensDetails": modalities(IMAGE=1290, TEXT=10)}
    assert gemini("gemini-2.5-flash-image", promptTokenCount=0, **drawn).cost == pytest.approx(0.038725)
    sound = {"prompt_tokens_details": {"audio_tokens": 50_000}}
    sound["completion_tokens_details"] = {"audio_tokens": 9000}
    assert chat("gpt-audio", usage=sound).cost == pytest.approx(0.125 + 1.6 + 0.01 + 0.576)


def test_cached_sound_has_its_own_price():
    counts = {"promptTokenCount": 9000, "promptTokensDetails": modalities(AUDIO=6000, TEXT=3000)}
    counts |= {"cachedContentTokenCount": 5000, "cacheTokensDetails": modalities(AUDIO=4000, TEXT=1000)}
    sound = {"input_audio_tokens": 6000, "cache_audio_read_tokens": 4000}
    usage = genai_prices.Usage(input_tokens=9000, cache_read_tokens=5000, **sound)
    model, when = "gemini-3-flash-preview", datetime.fromisoformat(AT)
    due = genai_prices.calc_price(usage, model, provider_id="google", genai_request_timestamp=when)
    assert gemini(model, **counts).cost == pytest.approx(float(due.total_price))
    assert gemini(model, **counts).cost > gemini(model, promptTokenCount=9000).cost / 2


def test_a_write_for_twelve_hours_costs_double_the_input():
    def cost(**options):
        usage = {"input_tokens": 100_000, "input_tokens_details": {"cache_write_tokens": 100_000}}
        body = {"model": "gpt-6.2-sol", "prompt_cache_options": options}
        return call("/v1/responses", body, {"usage": usage}, base=OPENAI, recorded_at=AT).cost

    assert (cost(), cost(ttl="12h")) == pytest.approx((0.25, 0.4))
