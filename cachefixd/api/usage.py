"""The tokens that one call was billed for. Call records and captures store these fields by name."""

import msgspec


class Usage(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    # The API's split of `cache_write`; both are zero when it gave none.
    cache_write_5m: int = 0
    cache_write_1h: int = 0
    web_searches: int = 0
    speed: str | None = None
    inference_geo: str | None = None
    service_tier: str | None = None
    # Billed on top of the counts above, each with its model: compaction, advisors and declined attempts.
    extras: "tuple[tuple[str | None, Usage], ...]" = ()
    # With server tools a call makes several passes over the prompt, and the counts above are their sum.
    # These three are set only then, except that a free refusal has `last_prompt` and no counts.
    last_prompt: int | None = None
    first_pass_read: int | None = None
    last_pass_cached: int | None = None

    def by_model(self, model: str | None) -> "list[tuple[str | None, Usage]]":
        """All that a call to `model` was charged for, with the model of each part."""
        return [(model, self), *((other or model, extra) for other, extra in self.extras)]

    @property
    def context(self) -> int:
        """All prompt tokens that were billed."""
        return self.input + self.cache_write + self.cache_read

    @property
    def prompt(self) -> int:
        """The size of one prompt, where `context` may add up several."""
        return self.last_prompt or self.context

    @property
    def first_read(self) -> int:
        """The tokens that the call found in the cache. Later passes read what the first one wrote."""
        return self.cache_read if self.first_pass_read is None else self.first_pass_read

    @property
    def cached(self) -> int:
        """The tokens that the call leaves in the cache."""
        if self.last_pass_cached is not None:
            return self.last_pass_cached
        return min(self.cache_read + self.cache_write, self.prompt)
