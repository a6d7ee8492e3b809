// Drives the server at the URL given through both Node clients.
const assert = require("node:assert/strict");
const IORedis = require("ioredis");
const { createClient } = require("redis");

async function checkIoredis(url) {
  const client = new IORedis(url, { connectionName: "app" });
  assert.equal(await client.set("a", "1", "EX", 100, "NX"), "OK");
  assert.deepEqual(await client.multi().incr("a").ttl("a").exec(), [[null, 2], [null, 100]]);
  assert.deepEqual(await client.pipeline().hset("h", { f: "v" }).hgetall("h").exec(), [[null, 1], [null, { f: "v" }]]);
  assert.deepEqual((await client.scanStream().toArray()).flat().sort(), ["a", "h"]);
  await assert.rejects(client.get("h"), /WRONGTYPE/);
  await client.call("PCACHE.CREATE", "ns");
  await client.call("PCACHE.SET", "ns", "prompt", "answer");
  await client.quit();
}

async function checkNodeRedis(url, RESP) {
  const client = await createClient({ url, RESP }).connect();
  assert.deepEqual(await client.multi().set("b", "1").incrBy("b", 2).getDel("b").exec(), ["OK", 3, "3"]);
  assert.deepEqual({ ...(await client.hGetAll("h")) }, { f: "v" });
  assert.equal(await client.sendCommand(["PCACHE.GET", "ns", "prompt"]), "answer");
  await client.close();
}

(async () => {
  const url = process.argv[2];
  await checkIoredis(url);
  await checkNodeRedis(url, 2);
  await checkNodeRedis(url, 3);
  console.log("all checked");
})();
