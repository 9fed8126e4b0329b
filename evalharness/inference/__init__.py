"""Runs a back end's requests: deduplication, caching, sharding and retries."""
