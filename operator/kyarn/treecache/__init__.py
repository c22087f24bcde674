"""The node's tree cache: it unpacks each large file once, and gives each pod a read-only view of its own files."""
