import pytest

from tests import families
from tests.families import MARCH_10, USAGE, check_refusals, pick
from tests.support import caller

server, kv = families.server, families.kv

NOW_MS = int(MARCH_10.timestamp()) * 1000


@pytest.fixture(autouse=True)
def namespace(kv):
    kv("PCACHE.CREATE ns")


def test_prompts_and_responses_are_any_bytes(server):
    raw = caller(server, decode_responses=False)
    pairs = {b"": b"empty", b"\0\xff\r\n": b"", b"Q": bytes(range(256)) * 4000, b"q": b"*3\r\n", b"q ": b"TTL"}
    for prompt, response in pairs.items():
        assert raw("PCACHE.SET ns", prompt, response) == b"OK"
    assert {prompt: raw("PCACHE.GET ns", prompt) for prompt in pairs} == pairs
    assert raw("PCACHE.GET ns", b" q") is None


def test_normalize_folds_composition_case_and_white_space(kv):
    kv("PCACHE.CREATE loose NORMALIZE")
    kv("PCACHE.SET loose", "Caf\u00e9 in der Stra\u00dfe?", "yes")
    assert kv("PCACHE.GET loose", " cafe\u0301\tIN  der\u00a0STRASSE?\n") == "yes"
    assert kv("PCACHE.GET loose", "Cafe in der Strasse?") is None
    kv("PCACHE.SET loose", b"\xff", "not text")
    assert [kv("PCACHE.GET loose", prompt) for prompt in (b"\xff", b"\xfe")] == ["not text", None]
    assert kv("PCACHE.DEL loose", "CAFÉ IN DER STRASSE?") == 1


def test_keywords_take_any_case_and_options_any_order(kv):
    assert kv("pcache.Set ns q a output 180 tag t Meta note scope s model m ttl 9 TAG u cacheread 2200 input 100")
    assert kv("Pcache.GetEx ns q sCoPe s") == ["a", "note", 1]
    assert kv("pcache.stats ns")["usage_saved_cost_usd"] == "0.002220"
    assert kv("pcache.invalidate ns tag u") == 1


def test_getex_counts_as_a_hit_and_a_new_response_starts_afresh(kv):
    kv("PCACHE.SET ns q first META note")
    kv("PCACHE.GET ns q")
    assert kv("PCACHE.GETEX ns q") == ["first", "note", 2]
    kv("PCACHE.SET ns q second")
    assert kv("PCACHE.GETEX ns q") == ["second", "", 1]
    assert kv("PCACHE.GETEX ns other") is None
    assert pick(kv("PCACHE.STATS ns"), "entries hits misses hit_rate") == (1, 3, 1, "0.750000")


def test_repeating_create_changes_nothing_even_after_tuning(kv):
    kv("PCACHE.CREATE tuned TTL 60 COST_PER_HIT 0.5")
    kv("PCACHE.SET tuned q a")
    kv("PCACHE.CONFIG tuned SET TTL 5")
    assert kv("PCACHE.CREATE tuned COST_PER_HIT 0.50 MAX_ENTRIES 0 TTL 60") == "OK"
    assert kv.error("PCACHE.CREATE tuned").startswith("namespace already exists")
    assert kv("PCACHE.CONFIG tuned GET") == {"max_entries": 0, "ttl": 5, "cost_per_hit": "0.500000", "normalize": 0}
    assert kv("PCACHE.GET tuned q") == "a"


def test_a_hit_does_not_extend_an_entrys_life(server, kv):
    kv("PCACHE.SET ns q a TTL 2")
    reads = []
    for _ in range(5):
        server.advance(0.5)
        reads.append(kv("PCACHE.GET ns q"))
    assert reads == ["a", "a", "a", None, None]
    assert pick(kv("PCACHE.STATS ns"), "entries memory_bytes evictions") == (0, 0, 0)


def test_an_entrys_own_expiry_overrides_the_namespaces(server, kv):
    kv("PCACHE.CONFIG ns SET TTL 10")
    expiries = {"usual": "", "never": "TTL 0", "longer": "TTL 30", "sooner": f"PXAT {NOW_MS + 5000}"}
    for prompt, expiry in expiries.items():
        kv(f"PCACHE.SET ns {prompt} a {expiry}")
    for seconds, alive in (5, "usual never longer"), (5, "never longer"), (10**8, "never"):
        server.advance(seconds)
        assert [prompt for prompt in expiries if kv("PCACHE.GET ns", prompt)] == alive.split()


@pytest.mark.parametrize("pxat", [0, 1, NOW_MS])
def test_a_past_pxat_is_accepted_and_never_served(kv, pxat):
    kv("PCACHE.SET ns q earlier")
    assert kv("PCACHE.SET ns q a PXAT", pxat) == "OK"
    assert kv("PCACHE.GET ns q") is None


def test_a_lookup_sees_its_own_scope_alone(kv):
    kv("PCACHE.SET ns c first SCOPE a:b")
    kv("PCACHE.SET ns b:c second SCOPE a")
    kv("PCACHE.SET ns c third")
    lookups = ["c SCOPE a:b", "b:c SCOPE a", "c SCOPE ''", "c SCOPE a", "a:b:c"]
    assert [kv(f"PCACHE.GET ns {lookup}") for lookup in lookups] == ["first", "second", "third", None, None]
    assert [kv("PCACHE.DEL ns c SCOPE a:b") for _ in range(2)] == [1, 0]
    assert kv("PCACHE.GET ns c") == "third"


@pytest.mark.parametrize(
    ("label", "removed"),
    [("TAG t", "ab"), ("TAG u", "b"), ("SCOPE s", "c"), ("SCOPE ''", "abd"), ("MODEL M", "ac"), ("TAG s", "")],
)
def test_invalidate_removes_what_its_label_covers_and_no_more(kv, label, removed):
    kv("PCACHE.CREATE other")
    options = {"a": "TAG t MODEL m", "b": "TAG t TAG u TAG t", "c": "SCOPE s MODEL m", "d": "MODEL m2"}
    for prompt, given in options.items():
        kv(f"PCACHE.SET ns {prompt} answer {given}")
        kv(f"PCACHE.SET other {prompt} answer {given}")
    assert kv(f"PCACHE.INVALIDATE ns {label}") == len(removed)
    missing = [prompt for prompt in options if not kv("PCACHE.GET ns", prompt, "SCOPE", "s" * (prompt == "c"))]
    assert "".join(missing) == removed
    assert kv("PCACHE.STATS other")["entries"] == 4


def test_a_replaced_entry_loses_its_tags(kv):
    kv("PCACHE.SET ns q a TAG old")
    kv("PCACHE.SET ns q b")
    assert kv("PCACHE.INVALIDATE ns TAG old") == 0


def test_flush_counts_live_entries_and_keeps_the_counters(server, kv):
    for prompt, ttl in ("a", 0), ("b", 0), ("c", 1):
        kv(f"PCACHE.SET ns {prompt} answer TTL {ttl} {USAGE}")
    kv("PCACHE.GET ns a")
    server.advance(1)
    assert kv("PCACHE.FLUSH ns") == 2
    assert kv("PCACHE.GET ns a") is None
    assert pick(kv("PCACHE.STATS ns"), "entries memory_bytes hits usage_saved_cost_usd") == (0, 0, 1, "0.002220")


def test_a_dropped_namespace_comes_back_empty_and_its_savings_stay_in_the_report(kv):
    kv(f"PCACHE.SET ns q a {USAGE}")
    kv("PCACHE.GET ns q")
    assert [kv("PCACHE.DROP ns"), kv("PCACHE.DROP ns"), kv("PCACHE.LIST")] == [1, 0, []]
    kv("PCACHE.CREATE ns TTL 5")
    assert pick(kv("PCACHE.STATS ns"), "entries hits usage_saved_requests") == (0, 0, 0)
    assert kv("LLMSTATS.REPORT")[0]["saved_exact_usd"] == "0.002220"


def test_cost_saved_follows_the_current_cost_per_hit(kv):
    kv("PCACHE.SET ns q a")
    for _ in range(3):
        kv("PCACHE.GET ns q")
    kv("PCACHE.CONFIG ns SET COST_PER_HIT 2.5e-3")
    stats = kv("PCACHE.STATS ns")
    assert stats["cost_saved_usd"] == "0.007500"
    assert 0 < stats["p50_ns"] <= stats["p95_ns"] <= stats["p99_ns"]


def test_bad_input_is_refused_with_its_cause(kv):
    kv("PCACHE.SET ns q kept TAG t")
    missing = ["SET x q a", "GET x q", "GETEX x q", "DEL x q", "INVALIDATE x TAG t", "FLUSH x", "CONFIG x GET"]
    check_refusals(
        kv,
        {f"PCACHE.{command}": "namespace not found" for command in [*missing, "STATS x", "CONFIG x SET TTL 1"]}
        | {
            "PCACHE.CREATE": "wrong number of arguments",
            "PCACHE.CREATE ''": "a name has",
            f"PCACHE.CREATE {'n' * 513}": "a name has",
            "PCACHE.CREATE new TTL -1": "TTL",
            "PCACHE.CREATE new MAX_ENTRIES 1.5": "MAX_ENTRIES",
            "PCACHE.CREATE new COST_PER_HIT nan": "COST_PER_HIT",
            "PCACHE.CREATE new NORMALIZE normalize": "NORMALIZE",
            "PCACHE.CREATE new NORMALISE": "NORMALISE",
            "PCACHE.CREATE ns NORMALIZE": "already exists",
            "PCACHE.SET ns q": "wrong number of arguments",
            "PCACHE.SET ns q a TTL": "TTL",
            "PCACHE.SET ns q a TTL 1 TTL 1": "TTL",
            "PCACHE.SET ns q a TTL 1 PXAT 1": "TTL or PXAT",
            f"PCACHE.SET ns q a TTL {'9' * 5000}": "TTL",
            "PCACHE.SET ns q a INPUT 5": "MODEL",
            "PCACHE.SET ns q a MODEL m OUTPUT -5": "OUTPUT",
            "PCACHE.SET ns q a MODEL m USAGE openai {": "JSON",
            "PCACHE.SET ns q a MODEL m INPUT 1000000000000 RATE 1e12": "at most",
            "PCACHE.SET ns q a 'not found'": "unknown option",
            f"PCACHE.SET ns q a SCOPE {'s' * 513}": "SCOPE",
            f"PCACHE.SET ns q a {'TAG t ' * 65}": "TAG",
            "PCACHE.GET ns q LEASE 0": "LEASE",
            "PCACHE.GET ns q SCOPE a SCOPE b": "SCOPE",
            "PCACHE.GETEX ns q LEASE 5": "LEASE",
            "PCACHE.INVALIDATE ns PROMPT q": "TAG, SCOPE, MODEL",
            "PCACHE.INVALIDATE ns TAG t TAG u": "wrong number of arguments",
            "PCACHE.CONFIG ns SET": "MAX_ENTRIES",
            "PCACHE.CONFIG ns SET NORMALIZE 1": "NORMALIZE",
            "PCACHE.CONFIG ns SET MAX_ENTRIES 5 TTL soon": "TTL",
            "PCACHE.CONFIG ns GET TTL 5": "no options",
            "PCACHE.LIST ns": "wrong number of arguments",
        },
    )
    assert kv("PCACHE.GET ns q") == "kept"


@pytest.mark.parametrize("in_transaction", [False, True])
def test_removals_that_take_many_slices_finish_before_their_reply(kv, in_transaction):
    pipeline = kv.client.pipeline(transaction=in_transaction)
    for number in range(3000):
        pipeline.execute_command("PCACHE.SET", "ns", number, "a", "MODEL", f"model{number % 2}")
    for line in "INVALIDATE ns MODEL model1", "STATS ns", "CONFIG ns SET MAX_ENTRIES 10", "STATS ns":
        pipeline.execute_command(*f"PCACHE.{line}".split())
    removed, halved, _, trimmed = pipeline.execute()[-4:]
    assert (removed, halved["entries"], trimmed["entries"], trimmed["evictions"]) == (1500, 1500, 10, 1490)
