"""langchain-community's RedisCache, against the port given. A list of answers stands in for the model."""

import sys

import redis
from langchain_community.cache import RedisCache
from langchain_core.language_models import FakeListLLM

server = redis.Redis("127.0.0.1", int(sys.argv[1]))
cache = RedisCache(server, ttl=600)
model = FakeListLLM(responses=["first", "second", "third"], cache=cache)

assert [model.invoke(prompt) for prompt in ("a", "a", "b", "a")] == ["first", "first", "second", "first"]
assert [590 < server.ttl(key) <= 600 for key in server.scan_iter()] == [True, True]
cache.clear()
assert model.invoke("a") == "third"
cache.clear()
print("all checked")
