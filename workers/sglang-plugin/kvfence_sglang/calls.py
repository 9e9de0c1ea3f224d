"""The plugin's messages to schedulers, which travel as SGLang's own remote procedure calls."""

CONTROL_METHOD = "kvfence.control"
"""Has `rank`, `action` and `body`. Every data-parallel rank replies, but only one acts."""

TICK_METHOD = "kvfence.tick"
"""Has `now_s`, and gets no reply."""
