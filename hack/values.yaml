# The chart's values on the development cluster.
operator:
  nodeSelector: &stable
    kyarn.test/stable: "true"
store:
  nodeSelector: *stable
cache: &workers
  # Images are loaded onto the workers only.
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}
trees: *workers
