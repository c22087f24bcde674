"""Observes Kubernetes objects, and applies their changes to the records."""
