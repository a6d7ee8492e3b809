"""Shards and failover on PostgreSQL."""
