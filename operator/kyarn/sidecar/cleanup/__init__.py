"""Restores a slot's file system between two containers."""
