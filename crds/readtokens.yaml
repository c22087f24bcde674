# Generated from operator/kyarn/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: readtokens.kyarn.dev
spec:
  group: kyarn.dev
  scope: Namespaced
  names:
    kind: ReadToken
    plural: readtokens
    singular: readtoken
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        description: Tokens for reading this namespace's logs.
        required:
        - spec
        properties:
          spec:
            description: Tokens for this namespace, which the operator renews.
            properties:
              manager:
                properties:
                  path:
                    description: The service's path on the API server.
                    type: string
                  token:
                    description: The value for the X-Kyarn-Token header.
                    type: string
                required:
                - path
                - token
                type: object
                description: The operator.
              store:
                properties:
                  path:
                    description: The service's path on the API server.
                    type: string
                  token:
                    description: The value for the X-Kyarn-Token header.
                    type: string
                required:
                - path
                - token
                type: object
                description: The store, unless it is disabled.
              expires:
                description: When these tokens expire.
                format: date-time
                type: string
            required:
            - manager
            - expires
            type: object
