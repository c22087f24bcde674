{{- /* Written by `make generate`. */ -}}
{{- if .Values.crds.install }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: slotpools.kyarn.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: kyarn.dev
  scope: Namespaced
  names:
    kind: SlotPool
    plural: slotpools
    singular: slotpool
    shortNames:
    - ypool
    categories:
    - yarn
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.size
        statusReplicasPath: .status.ready
    additionalPrinterColumns:
    - name: Size
      type: integer
      jsonPath: .spec.size
    - name: Ready
      type: integer
      jsonPath: .status.ready
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: Pre-started pods, so that containers in this namespace start without waiting for a pod.
        required:
        - spec
        properties:
          spec:
            description: 'Pods to pre-start. One serves any container whose pod would be the same: image, resources, podTemplate,
              and the Secrets and ConfigMaps that env and files refer to.'
            properties:
              image:
                maxLength: 1024
                minLength: 1
                pattern: ^\S+$
                type: string
                description: 'The container image; its ENTRYPOINT is not run. Default: the application''s, else the chart''s.'
              env:
                items:
                  properties:
                    name:
                      description: The variable's name.
                      maxLength: 253
                      pattern: ^[ -<>-~]+$
                      type: string
                    value:
                      x-kubernetes-preserve-unknown-fields: true
                      description: The variable's value. As in a pod, $(NAME) expands to an earlier variable.
                    valueFrom:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'Where the value comes from, as in a pod: secretKeyRef, configMapKeyRef, fieldRef or resourceFieldRef.'
                  required:
                  - name
                  type: object
                maxItems: 1000
                type: array
                description: Environment variables, as in a pod.
              files:
                items:
                  properties:
                    name:
                      description: The link's path in the work directory. A final component of * links each entry of a directory
                        or archive.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    url:
                      maxLength: 8192
                      minLength: 1
                      type: string
                      description: An http, https, s3, s3a, hdfs or file URL, of a file or a directory.
                    content:
                      type: string
                      description: The file's text.
                    type:
                      enum:
                      - File
                      - Archive
                      - Pattern
                      type: string
                      description: 'Archive is unpacked. Pattern unpacks a jar''s matching entries beside it. Default: a zip
                        or tar is an Archive.'
                    visibility:
                      enum:
                      - Application
                      - Private
                      - Public
                      type: string
                      description: 'The scope of the node''s cached copy: this application (default), its namespace, or, given
                        sha256, everyone.'
                    sha256:
                      pattern: ^[0-9a-fA-F]{64}$
                      type: string
                      description: The digest that the source's bytes must have.
                    pattern:
                      maxLength: 1024
                      type: string
                      description: 'For type Pattern: a regular expression for the entries to unpack.'
                    activate:
                      type: boolean
                      description: 'The archive is an environment from conda-pack or venv-pack: relocate it, and activate
                        it for the command.'
                    configMap:
                      properties:
                        name:
                          description: The object's name, in the application's namespace.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          type: string
                        key:
                          maxLength: 253
                          pattern: ^[-._a-zA-Z0-9]+$
                          type: string
                          description: A key of the object. If omitted, the link is a directory with a file for each key.
                      required:
                      - name
                      type: object
                      description: A ConfigMap that holds the file.
                    secret:
                      properties:
                        name:
                          description: The object's name, in the application's namespace.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          type: string
                        key:
                          maxLength: 253
                          pattern: ^[-._a-zA-Z0-9]+$
                          type: string
                          description: A key of the object. If omitted, the link is a directory with a file for each key.
                      required:
                      - name
                      type: object
                      description: A Secret that holds the file.
                    credentials:
                      properties:
                        name:
                          description: The Secret's name, in the application's namespace.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                      description: 'A Secret with credentials for url: username and password, or token, or AWS_* keys. Only
                        the sidecar reads it.'
                    storage:
                      minimum: 0
                      pattern: ^([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                      x-kubernetes-preserve-unknown-fields: true
                      description: The disk space that the file needs, with its archive. A pod that copies over 1Gi requests
                        ephemeral storage.
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: give exactly one of url, content, configMap and secret
                    rule: '(has(self.url) ? 1 : 0) + (has(self.content) ? 1 : 0) + (has(self.configMap) ? 1 : 0) + (has(self.secret)
                      ? 1 : 0) == 1'
                maxItems: 1000
                type: array
                description: Files to link into the work directory, where the command then starts.
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              podTemplate:
                properties:
                  metadata:
                    description: Labels and annotations for the pod.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  spec:
                    description: Any fields of a pod's spec. Containers, volumes and variables are merged by name.
                    properties:
                      shareProcessNamespace:
                        description: May not be true.
                        type: boolean
                      hostPID:
                        description: May not be true.
                        type: boolean
                      restartPolicy:
                        description: May only be Never.
                        maxLength: 16
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: 'remove shareProcessNamespace and hostPID: stopping a command signals every process that it
                        can see'
                      rule: '!has(self.shareProcessNamespace) || !self.shareProcessNamespace'
                    - message: 'remove shareProcessNamespace and hostPID: stopping a command signals every process that it
                        can see'
                      rule: '!has(self.hostPID) || !self.hostPID'
                    - message: 'remove restartPolicy: use maxAttempts, maxRetries or retry'
                      rule: '!has(self.restartPolicy) || self.restartPolicy == ''Never'''
                type: object
                description: metadata and spec to merge into the pod. The user's container is named main.
              resources:
                additionalProperties:
                  minimum: 0
                  pattern: ^([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                  x-kubernetes-preserve-unknown-fields: true
                maxProperties: 32
                type: object
                description: cpu, memory and extended resources. Memory is request and limit; cpu is a request only.
              size:
                description: How many slots to keep ready.
                maximum: 1000
                minimum: 0
                type: integer
              refillSeconds:
                default: 0
                description: The delay before a taken slot is replaced. On nodes with few cores, a delay leaves the CPU to
                  short jobs.
                maximum: 3600
                minimum: 0
                type: integer
              reusePolicy:
                default: Never
                description: With Recycle, a slot is cleaned and returns to the pool when its application no longer needs
                  it.
                enum:
                - Never
                - Recycle
                type: string
            required:
            - size
            type: object
          status:
            description: The pool's current slots.
            properties:
              ready:
                description: The number of slots that are ready for an application.
                type: integer
              shape:
                type: string
                description: The hash of the slots' pod spec, as in the label kyarn.dev/slot.
              diagnostics:
                type: string
                description: The reason why fewer than spec.size slots are ready.
            type: object
{{- end }}
