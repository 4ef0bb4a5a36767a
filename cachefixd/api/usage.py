"""The tokens that one call was billed for."""

import msgspec


class Usage(msgspec.Struct, kw_only=True, omit_defaults=True):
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
    # Billed on top of the counts above: compaction, and advisors, which name their own model.
    extras: "tuple[tuple[str | None, Usage], ...]" = ()
    # With server tools the counts add up several passes; this is the size of the last one's prompt.
    last_prompt: int | None = None

    @property
    def context(self) -> int:
        return self.input + self.cache_write + self.cache_read

    @property
    def prompt(self) -> int:
        """The size of one prompt, where `context` may add up several."""
        return self.last_prompt or self.context

    @property
    def cached(self) -> int:
        """The tokens that the call leaves in the cache."""
        return min(self.cache_read + self.cache_write, self.prompt)
