"""The ResourceManager: the operator."""
