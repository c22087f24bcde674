# Two teams share a parent queue. Each may borrow the other's idle capacity, and reclaims its guaranteed half on demand.
apiVersion: kyarn.dev/v1alpha1
kind: Queue
metadata: {name: lab}
spec:
  guaranteed: {cpu: 1, memory: 2Gi}
  max: {cpu: 2, memory: 4Gi}
---
apiVersion: kyarn.dev/v1alpha1
kind: Queue
metadata: {name: vision}
spec:
  parent: lab
  guaranteed: {cpu: 50%, memory: 50%}
---
apiVersion: kyarn.dev/v1alpha1
kind: Queue
metadata: {name: speech}
spec:
  parent: lab
  guaranteed: {cpu: 50%, memory: 50%}
  ordering: Fair
  maxLifetimeSeconds: 86400
---
apiVersion: kyarn.dev/v1alpha1
kind: Application
metadata: {name: ranks}
spec:
  queue: vision
  priority: 10
  tasks:
    - name: rank
      instances: 3
      gang: true
      resources: {cpu: 200m, memory: 128Mi}
      script: echo "rank $KYARN_TASK_INDEX of $KYARN_TASK_COUNT"
