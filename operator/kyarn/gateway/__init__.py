"""YARN's ClientRMService, built on the SDK. It has only the rights of the kubeconfig with which it runs."""
