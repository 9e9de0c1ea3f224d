"""The cache rules that the plugins for vLLM and SGLang share. It imports neither engine."""
