# Appended to hack/kind.yaml. The first entry continues that file's kubeadmConfigPatches.
  - |
    kind: ClusterConfiguration
    etcd:
      local:
        imageTag: 3.5.16-0
networking:
  disableDefaultCNI: true
