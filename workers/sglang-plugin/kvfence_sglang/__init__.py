"""Fences SGLang's prefix cache for the kvfence gateway."""
