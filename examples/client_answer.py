"""The caches and a budget around any function. It needs only a running `hotkv serve`."""

import os

import redis

import hotkv

url = os.environ.get("HOTKV_URL", "redis://127.0.0.1:6379")
redis.from_url(url).execute_command("LLMBUDGET.SET", "example", 0, 5, "DAY")  # No token limit, and $5 a day.


def ask_model(question: str) -> tuple[str, hotkv.Usage]:
    """Stands in for a call to a model."""
    return "Under Settings, then Security.", hotkv.Usage("claude-sonnet-5-5", input=2300, output=180)


with hotkv.Client(url) as kv:
    kv.flush("example")
    for question in "How do I reset my password?", "How do I reset my password?", "how do I reset my password":
        answer = kv.answer("example", question, ask_model, model="claude-sonnet-5-5", budget="example", semantic=True)
        print(f"{answer.layer}: {answer.value}")
