"""Certificates and signing keys."""
