{{- if include "kyarn.trees.enabled" $ }}
{{- $self := list $ "trees" -}}
# The kubelet does not enforce a claim's access mode, and a tenant could otherwise write to the node's directory.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "kyarn.clusterMetadata" $self | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  validations:
    - expression: >-
        object.spec.?volumes.orValue([]).all(volume,
        volume.?persistentVolumeClaim.?claimName.orValue('') != 'kyarn-trees'
        || volume.persistentVolumeClaim.?readOnly.orValue(false))
      message: "the claim kyarn-trees must have readOnly: true"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "kyarn.clusterMetadata" $self | nindent 2 }}
spec:
  policyName: kyarn-trees
  validationActions: [Deny]
{{- end }}
