kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  - role: control-plane
  # kyarn's Deployments and volumes stay on this node, so that tests may pause or restart the other worker.
  - role: worker
    labels:
      kyarn.test/stable: "true"
  - role: worker
kubeadmConfigPatches:
  # With one control plane, leader election is unnecessary, and on a busy machine a late renewal would restart the
  # controller.
  - |
    kind: ClusterConfiguration
    controllerManager:
      extraArgs:
        leader-elect: "false"
    scheduler:
      extraArgs:
        leader-elect: "false"
