import pytest

from hotkv.providers.models import canonical, undated
from hotkv.providers.prompt_cache import cache_rules


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        (" Anthropic/Claude-Fable-5.1 ", "claude-fable-5-1"),
        ("openai:GPT-4.1", "gpt-4.1"),
        ("gemini/models/gemini-2.5-pro", "gemini-2.5-pro"),
        ("projects/p/locations/eu/publishers/anthropic/models/claude-opus-5@20260101", "claude-opus-5-20260101"),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/us.amazon.nova-pro-v1:0", "us.amazon.nova-pro-v1:0"),
        ("groq/openai/gpt-oss-20b", "groq/openai/gpt-oss-20b"),
        ("openai/", "openai/"),
        ("", ""),
    ],
)
def test_spellings_of_one_model_share_a_name(typed, name):
    assert canonical(typed) == canonical(name) == name


@pytest.mark.parametrize("suffix", ["-20270101", "-2027-01-01", "-0613", "-05-20", "-09-2025", "-2509"])
def test_a_snapshot_date_is_dropped(suffix):
    assert undated("x-1" + suffix) == "x-1"


@pytest.mark.parametrize("name", ["claude-opus-4-5", "llama3-70b-8192", "mixtral-8x7b-32768"])
def test_other_numbers_are_not_dates(name):
    assert undated(name) == name


@pytest.mark.parametrize(
    ("model", "provider", "minimum"),
    [
        ("Claude-Sonnet-5.5", "anthropic", 512),
        ("claude-sonnet-5-20260101", "anthropic", 1024),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "anthropic", 4096),
        ("gpt-6.1-sol", "openai", 1024),
        ("gemini-2.5-pro", "gemini", 2048),
        ("gemini-3.5-flash", "gemini", 4096),
        ("qwen-plus", "qwen", 1024),
        ("house-model", "unknown", 1024),
    ],
)
def test_cache_rules_follow_the_model(model, provider, minimum):
    rules = cache_rules(model)
    assert (rules.provider, rules.minimum_tokens) == (provider, minimum)
