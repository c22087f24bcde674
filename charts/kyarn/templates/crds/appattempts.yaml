{{- /* Written by `make generate`. */ -}}
{{- if .Values.crds.install }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: appattempts.kyarn.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: kyarn.dev
  scope: Namespaced
  names:
    kind: AppAttempt
    plural: appattempts
    singular: appattempt
    shortNames:
    - yattempt
    categories:
    - yarn
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: State
      type: string
      jsonPath: .status.state
    - name: Exit
      type: integer
      jsonPath: .status.exitStatus
    - name: Pod
      type: string
      jsonPath: .status.podName
    - name: Node
      type: string
      jsonPath: .status.node
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Id
      type: string
      jsonPath: .status.attemptId
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: One attempt to run an Application's master. The operator writes it; users read it.
        required:
        - spec
        properties:
          spec:
            description: Identifies the attempt.
            properties:
              application:
                description: The Application's name.
                type: string
              number:
                description: The attempt's number, from 1.
                type: integer
            required:
            - application
            - number
            type: object
          status:
            description: The attempt's state and outcome.
            properties:
              transitions:
                description: The last 50 state transitions.
                items:
                  properties:
                    state:
                      description: The state entered.
                      type: string
                    time:
                      description: When the state was entered.
                      format: date-time
                      type: string
                  required:
                  - state
                  - time
                  type: object
                type: array
              finalStatus:
                description: The outcome. A master that finishes with FAILED leaves the state FINISHED.
                enum:
                - UNDEFINED
                - SUCCEEDED
                - FAILED
                - KILLED
                type: string
              diagnostics:
                type: string
                description: The reason for which it is waiting, or the reason for which it ended.
              trackingUrl:
                type: string
                description: The URL of the master's web page.
              finishTime:
                format: date-time
                type: string
                description: When the outcome was decided.
              state:
                enum:
                - NEW
                - SUBMITTED
                - SCHEDULED
                - ALLOCATED_SAVING
                - LAUNCHED_UNMANAGED_SAVING
                - ALLOCATED
                - LAUNCHED
                - RUNNING
                - FINAL_SAVING
                - FINISHING
                - FINISHED
                - FAILED
                - KILLED
                type: string
                description: YARN's state of the attempt.
              attemptId:
                description: YARN's id of the attempt.
                type: string
              masterContainerId:
                type: string
                description: YARN's id of the master's container.
              podName:
                type: string
                description: The master's pod.
              podUid:
                type: string
                description: The UID of the master's pod. The command is launched only in the pod with this UID.
              node:
                type: string
                description: The node of the master's pod.
              host:
                type: string
                description: The master's address.
              rpcPort:
                type: integer
                description: The port that the master registered.
              exitStatus:
                type: integer
                description: 'The exit status of the master''s container: its exit code, or one of YARN''s negative statuses.'
              ranNodes:
                description: The nodes that ran the attempt's containers, at most 100.
                items:
                  type: string
                type: array
            required:
            - attemptId
            type: object
{{- end }}
