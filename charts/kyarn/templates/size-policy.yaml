# etcd accepts an Application so large that its status cannot be added, and a CRD's validation rules cannot measure the
# size. This expression is approximate, so it has a margin. The operator applies the limit to the exact size.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "kyarn.clusterMetadata" (list $ "operator") | nindent 2 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [kyarn.dev]
        apiVersions: ["*"]
        operations: [CREATE]
        resources: [applications]
  validations:
    - expression: "size(bytes('%s%s'.format([object.spec, object.metadata.?annotations.orValue({})]))) <= 1400 * 1024"
      message: "spec: its size with annotations is over the limit of 1280 KiB"
      reason: RequestEntityTooLarge
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "kyarn.clusterMetadata" (list $ "operator") | nindent 2 }}
spec:
  policyName: kyarn
  validationActions: [Deny]
