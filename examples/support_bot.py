"""A support bot that asks both caches and its budget before it calls the model, through plain redis-py.

    hotkv serve
    python examples/support_bot.py [--url URL | --port N] [QUESTION ...]

The embedder is real, and is downloaded on first use. The model is a stand-in: put your provider's call in `call_model`.
"""

import argparse
import os
import sys
import time
import uuid

import redis

from hotkv.embedding import Embedders
from hotkv.errors import HotKVError

NAME = "support"
MODEL = "claude-sonnet-5-5"
INSTRUCTION_TOKENS = 2200
MOST_OUTPUT_TOKENS = 1000
QUESTIONS = [
    "How do I reset my password?",
    "How do I reset my password?",
    "Hi, how can I reset my password please?",
    "How do I enable alerts?",
    "How do I disable alerts?",
]


def call_model(question: str) -> tuple[str, list]:
    """Returns the answer and its usage. With a real response, that is ["USAGE", "anthropic", its JSON]."""
    usage = ["MODEL", MODEL, "INPUT", 100, "OUTPUT", 180, "CACHEREAD", INSTRUCTION_TOKENS]
    return f"(a stand-in answer to {question!r})", usage


class SupportBot:
    def __init__(self, client: redis.Redis) -> None:
        self.send = client.execute_command
        # Each of these is safe to repeat at every start.
        self.send("LLMBUDGET.SET", NAME, 0, "5.00", "DAY")
        self.send("LLMSTATS.BUCKET", NAME)
        self.send("PCACHE.CREATE", NAME, "TTL", 86_400)
        self.embedder = Embedders({}).load("default")
        self.send("SCACHE.CREATE", NAME, self.embedder.dims, "TTL", 86_400)

    def answer(self, question: str) -> tuple[str, str]:
        """Returns where the answer came from, and the answer."""
        if (answer := self.send("PCACHE.GET", NAME, question)) is not None:
            return "exact hit", answer

        vector = self.embedder.embed([question])[0].vector.tolist()
        # TEXT lets the guard compare the two questions, which their vectors alone may not tell apart.
        if hit := self.send("SCACHE.GET", NAME, *vector, "TEXT", question):
            return "semantic hit", hit[0]

        # Hold the most that the call can cost. If this process dies, the hold expires by itself.
        call_id = uuid.uuid4().hex
        most = ["MODEL", MODEL, "INPUT", INSTRUCTION_TOKENS + len(question.encode()), "OUTPUT", MOST_OUTPUT_TOKENS]
        if not self.send("LLMBUDGET.RESERVE", NAME, call_id, 0, 0, *most):
            return "over budget", "Please try again tomorrow."
        started = time.perf_counter()
        try:
            answer, usage = call_model(question)
        except Exception:
            self.send("LLMBUDGET.RELEASE", NAME, call_id)
            raise
        # One posting charges the budget and records the call in the bucket of the same name.
        self.send("LLMBUDGET.SETTLE", NAME, call_id, 0, 0, *usage, "LATENCY", (time.perf_counter() - started) * 1000)

        # With its usage, each later hit on an entry is booked as a saving.
        self.send("PCACHE.SET", NAME, question, answer, *usage)
        self.send("SCACHE.SET", NAME, question, answer, *vector, *usage)
        return "model call", answer

    def books(self) -> str:
        budget, stats = self.send("LLMBUDGET.STATUS", NAME), self.send("LLMSTATS.GET", NAME)
        (report,) = self.send("LLMSTATS.REPORT", "MATCH", NAME)
        return (
            f"Budget: ${budget['cost_used_usd']} of ${budget['cost_limit_usd']} today\n"
            f"Spent:  ${stats['cost_usd']} on {stats['requests']} model calls\n"
            f"Saved:  ${report['saved_exact_usd']} by exact hits and ${report['saved_semantic_usd']} by semantic hits"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("questions", nargs="*", default=QUESTIONS, metavar="QUESTION")
    server = parser.add_mutually_exclusive_group()
    server.add_argument("--url", help="default: HOTKV_URL, or else redis://127.0.0.1:6379")
    server.add_argument("--port", type=int, help="of a server on this machine")
    options = parser.parse_args()
    url = (
        options.url or (not options.port and os.environ.get("HOTKV_URL")) or f"redis://127.0.0.1:{options.port or 6379}"
    )

    print("The model is a stand-in: no provider is called, and its token counts are made up.\n")
    try:
        # In RESP3, records arrive as dicts.
        with redis.Redis.from_url(url, protocol=3, decode_responses=True) as client:
            bot = SupportBot(client)
            for question in options.questions:
                source, answer = bot.answer(question)
                print(f"{source:<13}{question}\n{'':<13}{answer}")
            print(f"\n{bot.books()}")
    except redis.ConnectionError as error:
        sys.exit(f"{error}\nStart a server with `hotkv serve`, or name yours with --url.")
    except (redis.ResponseError, HotKVError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
