"""The beta names that the API knows."""

BINDING_CONTROLS = "thinking-binding-controls-2026-08-01"
CLEAR_AT = "mid-conversation-system-clear-at-2026-08-21"
COMPACTION = "compact-2026-09-04"
CONTEXT_MANAGEMENT = "context-management-2025-06-27"
EFFORT_MESSAGES = "mid-conversation-output-config-2026-07-01"
GLOBAL_SCOPE = "prompt-caching-scope-2026-01-05"
INLINE_TOOLS = "inline-tools-2026-09-15"
OAUTH = "oauth-2025-04-20"
PER_TURN_CONTROL = "per-turn-control-2026-07-01"  # Claude Code's name for effort messages
THRESHOLD_COMPACTION = "compact-2026-01-12"
THREADS = "message-threads-2026-08-12"
TOOL_CHANGES = "mid-conversation-tool-changes-2026-07-01"

# The rest change nothing here. They come from the SDK's list and from what Claude Code sends.
KNOWN = frozenset(
    {
        BINDING_CONTROLS,
        CLEAR_AT,
        COMPACTION,
        CONTEXT_MANAGEMENT,
        EFFORT_MESSAGES,
        GLOBAL_SCOPE,
        INLINE_TOOLS,
        OAUTH,
        PER_TURN_CONTROL,
        THREADS,
        THRESHOLD_COMPACTION,
        TOOL_CHANGES,
        "advanced-tool-use-2025-11-20",
        "advisor-tool-2026-03-01",
        "afk-mode-2026-01-31",
        "auto-mode-classifier-2026-07-16",
        "cache-diagnosis-2026-04-07",
        "claude-code-20250219",
        "code-execution-2025-05-22",
        "code-execution-2025-08-25",
        "computer-use-2025-01-24",
        "computer-use-2025-11-24",
        "context-1m-2025-08-07",
        "context-hint-2026-04-09",
        "dangerous-tool-use-2026-09-03",
        "effort-2025-11-24",
        "extended-cache-ttl-2025-04-11",
        "fallback-credit-2026-06-01",
        "fallback-credit-2026-07-01",
        "fast-mode-2026-02-01",
        "files-api-2025-04-14",
        "fine-grained-tool-streaming-2025-05-14",
        "interleaved-thinking-2025-05-14",
        "mcp-client-2025-11-20",
        "mcp-client-2026-09-15",
        "mcp-client-2026-11-21",
        "mcp-servers-2025-12-04",
        "mid-conversation-system-2026-04-07",
        "model-context-window-exceeded-2025-08-26",
        "output-128k-2025-02-19",
        "output-300k-2026-03-24",
        "prompt-caching-2024-07-31",
        "prompt-caching-evict-2026-05-12",
        "redact-thinking-2026-02-12",
        "resumption-2026-10-08",
        "server-side-fallback-2026-06-01",
        "server-side-fallback-2026-07-01",
        "skills-2025-10-02",
        "structured-outputs-2025-11-13",
        "structured-outputs-2025-12-15",
        "task-budgets-2026-03-13",
        "thinking-display-titles-2026-12-01",
        "thinking-display-updates-2026-08-18",
        "thinking-token-count-2026-05-13",
        "token-counting-2024-11-01",
        "tool-search-tool-2025-10-19",
        "web-search-2025-03-05",
    }
)
