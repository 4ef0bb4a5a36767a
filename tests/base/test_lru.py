from cachefixd.base.lru import LruCache


def test_what_was_used_longest_ago_is_evicted():
    cache = LruCache(2)
    cache.put("a", 1)
    cache.put("b", 2)
    cache.get("a")
    assert cache.put("c", 3) == [2]
    assert (cache.items(), cache.newest(), cache.get("b")) == ([("a", 1), ("c", 3)], 3, None)


def test_a_replaced_or_removed_entry_gives_its_weight_back():
    cache = LruCache(10)
    cache.put("a", 1, weight=9)
    cache.put("a", 2, weight=5)
    assert cache.put("b", 3, weight=5) == []
    assert cache.pop("a") == 2
    assert cache.put("c", 4, weight=5) == []


def test_the_newest_entry_stays_even_if_it_is_over_the_budget():
    cache = LruCache(10)
    cache.put("a", 1)
    assert cache.put("b", 2, weight=99) == [1]
    assert cache.get("b") == 2
