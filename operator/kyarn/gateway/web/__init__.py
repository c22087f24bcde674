"""The gateway over HTTP: the ResourceManager's REST API, the web UI, and the proxy to masters' web UIs."""
