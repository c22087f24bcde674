"""Reconcile loops and background tasks."""
