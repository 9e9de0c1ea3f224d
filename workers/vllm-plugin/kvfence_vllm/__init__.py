"""Fences vLLM's prefix cache: a public partition, budgets for each party, and purges."""
