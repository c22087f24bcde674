apiVersion: v2
name: kyarn
description: Hadoop YARN's application model as a Kubernetes operator
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.32.0-0"
