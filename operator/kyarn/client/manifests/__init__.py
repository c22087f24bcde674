"""Reads YAML and JSON manifests."""
