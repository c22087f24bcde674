"""Hadoop's wire formats, and their conversion to kyarn's models.

Sidecars import some of these modules and must not load protobuf, so this file imports nothing.
"""
