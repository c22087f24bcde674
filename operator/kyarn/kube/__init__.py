"""Access to the Kubernetes API: kubeconfigs, credentials, transports, and the operator's async client."""
