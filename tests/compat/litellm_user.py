"""LiteLLM's Redis response cache, against the port given. `mock_response` stands in for the model."""

import asyncio
import sys

import litellm
import redis
from litellm.caching.caching import Cache

PORT = int(sys.argv[1])
server = redis.Redis("127.0.0.1", PORT)
litellm.cache = Cache(type="redis", host="127.0.0.1", port=PORT, ttl=600)


def request(question, answer):
    return {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": question}], "mock_response": answer}


async def check_async():
    first = await litellm.acompletion(**request("Where are you?", "Here."))
    async with asyncio.timeout(30):
        while server.dbsize() < 2:
            await asyncio.sleep(0.01)
    assert (await litellm.acompletion(**request("Where are you?", "Here."))).id == first.id
    store = litellm.cache.cache
    assert await store.ping()
    await store.async_set_cache_pipeline([("a", 1), ("b", 2)], ttl=60)
    assert await store.async_batch_get_cache(["a", "b", "c"]) == {"a": 1, "b": 2, "c": None}
    assert [await store.async_increment("spend", 0.25, ttl=60) for _ in range(2)] == [0.25, 0.5]


first = litellm.completion(**request("When do you open?", "At nine."))
assert [590 < server.ttl(key) <= 600 for key in server.scan_iter()] == [True]
assert litellm.completion(**request("When do you open?", "At nine.")).id == first.id
asyncio.run(check_async())
litellm.cache.cache.flush_cache()
print("all checked")
