{{- /* Written by `make generate`. */ -}}
{{- if .Values.crds.install }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.kyarn.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: kyarn.dev
  scope: Cluster
  names:
    kind: Queue
    plural: queues
    singular: queue
    shortNames:
    - yqueue
    categories:
    - yarn
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Parent
      type: string
      jsonPath: .spec.parent
    - name: State
      type: string
      jsonPath: .status.state
    - name: Valid
      type: string
      jsonPath: .status.conditions[?(@.type=="Valid")].status
    - name: Running
      type: integer
      jsonPath: .status.runningApplications
    - name: Waiting
      type: integer
      jsonPath: .status.waitingApplications
    - name: CPU
      type: string
      jsonPath: .status.used.cpu
    - name: Memory
      type: string
      jsonPath: .status.used.memory
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: A share of the cluster, with the rules for the applications that run in it.
        properties:
          metadata:
            type: object
            properties:
              name:
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
          spec:
            description: A share of the cluster. Its limits also apply to the queues below it, and its policies are their
              defaults.
            properties:
              parent:
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
                description: 'The parent queue. Default: none, so that this queue is at the top level.'
              guaranteed:
                additionalProperties:
                  minimum: 0
                  pattern: ^([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$|^(100|[0-9]{1,2}(\.[0-9]{1,6})?)%$
                  x-kubernetes-preserve-unknown-fields: true
                maxProperties: 32
                type: object
                description: 'The guaranteed resources, restored by preemption: quantities, or percentages of the parent''s
                  guarantee. Default: the sum of its children''s.'
              max:
                additionalProperties:
                  minimum: 0
                  pattern: ^([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$|^(100|[0-9]{1,2}(\.[0-9]{1,6})?)%$
                  x-kubernetes-preserve-unknown-fields: true
                maxProperties: 32
                type: object
                description: 'Its maximum usage: quantities, or percentages of the parent''s max. Default: any idle capacity.'
              namespaceMax:
                additionalProperties:
                  minimum: 0
                  pattern: ^([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$|^(100|[0-9]{1,2}(\.[0-9]{1,6})?)%$
                  x-kubernetes-preserve-unknown-fields: true
                maxProperties: 32
                type: object
                description: 'The maximum usage of one namespace in a leaf: quantities, or percentages of the leaf''s max.'
              namespaces:
                items:
                  maxLength: 64
                  pattern: ^[-a-z0-9*]+$
                  type: string
                maxItems: 1000
                type: array
                description: 'The namespaces that may submit; * matches any text. Default: the parent''s, else all.'
              state:
                default: Running
                description: Stopped rejects new applications. Accepted applications continue.
                enum:
                - Running
                - Stopped
                type: string
              ordering:
                enum:
                - FIFO
                - Fair
                type: string
                description: 'The order of applications of equal priority: FIFO (default) serves the oldest first, and Fair
                  the one with the lowest usage.'
              masterShare:
                pattern: ^(100|[0-9]{1,2}(\.[0-9]{1,6})?)%$
                type: string
                description: 'The share of max that masters which can ask for containers may use. The first master is always
                  admitted. Default: 50%.'
              maxRunningApplications:
                maximum: 2147483647
                minimum: 0
                type: integer
                description: The maximum number of running applications. Further ones wait.
              maxApplications:
                maximum: 2147483647
                minimum: 0
                type: integer
                description: The maximum number of waiting and running applications. Further ones are rejected.
              maxPriority:
                maximum: 2147483647
                minimum: -2147483648
                type: integer
                description: An application's spec.priority is capped at this value.
              defaultLifetimeSeconds:
                maximum: 2147483647
                minimum: 1
                type: integer
                description: The lifetime of an application that does not set lifetimeSeconds.
              maxLifetimeSeconds:
                maximum: 2147483647
                minimum: 1
                type: integer
                description: An application's lifetime is capped at this value.
              preemptible:
                type: boolean
                description: 'Whether its containers may be stopped to restore another queue''s guarantee. Default: true.'
              preemptionGraceSeconds:
                maximum: 86400
                minimum: 0
                type: integer
                description: 'The time from the preemption warning to the stop of one of its containers. Default: 15.'
              gangTimeoutSeconds:
                maximum: 2147483647
                minimum: 1
                type: integer
                description: 'How long a gang may keep its pods while some of them have no node. Default: 60.'
            type: object
            default: {}
          status:
            description: The usage and demand of the queue and its descendants.
            properties:
              state:
                description: 'DRAINING: stopped, with applications remaining. INVALID: new applications are rejected; see
                  conditions.'
                enum:
                - RUNNING
                - DRAINING
                - STOPPED
                - INVALID
                type: string
              observedGeneration:
                description: The generation of the spec that the scheduler has applied.
                type: integer
              guaranteed:
                additionalProperties:
                  type: string
                description: The guarantee, as quantities.
                type: object
              max:
                additionalProperties:
                  type: string
                description: The maximum, as quantities.
                type: object
              used:
                additionalProperties:
                  type: string
                description: The sum of the resource requests of the queue's pods.
                type: object
              demand:
                additionalProperties:
                  type: string
                description: The resources that its applications are waiting for.
                type: object
              runningApplications:
                description: Applications that have been given a pod.
                type: integer
              waitingApplications:
                description: Applications that have not been given a pod yet.
                type: integer
              conditions:
                description: 'The condition Valid: whether the spec can be applied as written.'
                items:
                  properties:
                    type:
                      description: Always Valid.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    reason:
                      description: The cause, as a CamelCase identifier.
                      type: string
                    message:
                      description: The cause, as a sentence.
                      type: string
                    lastTransitionTime:
                      description: When status last changed.
                      format: date-time
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
            type: object
{{- end }}
