"""The store of logs, uploads and outputs. This file imports nothing, because the sidecar and the SDK load it."""
