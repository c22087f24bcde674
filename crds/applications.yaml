# Generated from operator/kyarn/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: applications.kyarn.dev
spec:
  group: kyarn.dev
  scope: Namespaced
  names:
    kind: Application
    plural: applications
    singular: application
    shortNames:
    - yapp
    categories:
    - yarn
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    selectableFields:
    - jsonPath: .status.state
    - jsonPath: .status.applicationId
    - jsonPath: .spec.queue
    additionalPrinterColumns:
    - name: State
      type: string
      jsonPath: .status.state
    - name: Final-Status
      type: string
      jsonPath: .status.finalStatus
    - name: Attempt
      type: integer
      jsonPath: .status.attempt
    - name: Progress
      type: integer
      jsonPath: .status.progress
    - name: Queue
      type: string
      jsonPath: .status.queue
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Id
      type: string
      jsonPath: .status.applicationId
      priority: 1
    - name: Type
      type: string
      jsonPath: .spec.type
      priority: 1
    - name: Logs
      type: string
      jsonPath: .status.logAggregationStatus
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: A program that runs to completion, with YARN's life cycle.
        required:
        - spec
        properties:
          spec:
            description: The application to run. image, env, files and podTemplate are the defaults for every container.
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
              master:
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
                          description: 'Where the value comes from, as in a pod: secretKeyRef, configMapKeyRef, fieldRef or
                            resourceFieldRef.'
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
                          description: The link's path in the work directory. A final component of * links each entry of a
                            directory or archive.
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
                          description: 'Archive is unpacked. Pattern unpacks a jar''s matching entries beside it. Default:
                            a zip or tar is an Archive.'
                        visibility:
                          enum:
                          - Application
                          - Private
                          - Public
                          type: string
                          description: 'The scope of the node''s cached copy: this application (default), its namespace, or,
                            given sha256, everyone.'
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
                          description: 'A Secret with credentials for url: username and password, or token, or AWS_* keys.
                            Only the sidecar reads it.'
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
                        - message: 'remove shareProcessNamespace and hostPID: stopping a command signals every process that
                            it can see'
                          rule: '!has(self.shareProcessNamespace) || !self.shareProcessNamespace'
                        - message: 'remove shareProcessNamespace and hostPID: stopping a command signals every process that
                            it can see'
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
                  script:
                    maxLength: 100000
                    minLength: 1
                    pattern: ^[^\x00]*$
                    type: string
                    description: 'A script for sh, or for the interpreter on its #! line. Past 100,000 characters, give it
                      in files instead.'
                  command:
                    items:
                      pattern: ^[^\x00]*$
                      type: string
                    maxItems: 4096
                    minItems: 1
                    type: array
                    description: A program and its arguments, passed without shell interpretation.
                  workingDir:
                    maxLength: 4096
                    minLength: 1
                    pattern: ^[^\x00]*$
                    type: string
                    description: 'Where the command starts. Default: the work directory if there are files, else the image''s
                      WORKDIR.'
                  retry:
                    properties:
                      maxRetries:
                        default: 0
                        description: How many times to retry the command; -1 for no limit. Exit statuses 0, 137 and 143 are
                          never retried.
                        minimum: -1
                        type: integer
                      exitCodes:
                        items:
                          type: integer
                        maxItems: 256
                        type: array
                        description: 'Retry only these exit statuses. Default: every error.'
                      intervalSeconds:
                        default: 1
                        description: The delay before each retry.
                        maximum: 2147483647
                        minimum: 1
                        type: integer
                      failuresValiditySeconds:
                        maximum: 2147483647
                        minimum: 1
                        type: integer
                        description: Failures older than this do not count.
                    type: object
                    description: Retry a failed command in the same pod, with the same container id and directories.
                  mode:
                    default: Command
                    description: 'Command: any program; exit 0 succeeds. Protocol: it registers and finishes itself. Unmanaged:
                      it runs elsewhere.'
                    enum:
                    - Command
                    - Protocol
                    - Unmanaged
                    type: string
                  livenessExpirySeconds:
                    default: 600
                    description: The attempt fails when its master sends no heartbeat for this long.
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                  launchContext:
                    properties:
                      name:
                        description: The Secret's name, in the application's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                    description: 'Instead of a command: the Secret in which the gateway put a Hadoop launch context. Only
                      the sidecar sees it.'
                type: object
                x-kubernetes-validations:
                - message: give exactly one of script and command
                  rule: 'self.mode == ''Unmanaged'' || (has(self.script) ? 1 : 0) + (has(self.command) ? 1 : 0) + (has(self.launchContext)
                    ? 1 : 0) == 1'
                - message: 'an Unmanaged master runs elsewhere: remove script and command'
                  rule: self.mode != 'Unmanaged' || !(has(self.script) || has(self.command))
                description: 'The ApplicationMaster: the program that is the application.'
              tasks:
                items:
                  properties:
                    image:
                      maxLength: 1024
                      minLength: 1
                      pattern: ^\S+$
                      type: string
                      description: 'The container image; its ENTRYPOINT is not run. Default: the application''s, else the
                        chart''s.'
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
                            description: 'Where the value comes from, as in a pod: secretKeyRef, configMapKeyRef, fieldRef
                              or resourceFieldRef.'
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
                            description: The link's path in the work directory. A final component of * links each entry of
                              a directory or archive.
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
                            description: 'Archive is unpacked. Pattern unpacks a jar''s matching entries beside it. Default:
                              a zip or tar is an Archive.'
                          visibility:
                            enum:
                            - Application
                            - Private
                            - Public
                            type: string
                            description: 'The scope of the node''s cached copy: this application (default), its namespace,
                              or, given sha256, everyone.'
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
                                description: A key of the object. If omitted, the link is a directory with a file for each
                                  key.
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
                                description: A key of the object. If omitted, the link is a directory with a file for each
                                  key.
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
                            description: 'A Secret with credentials for url: username and password, or token, or AWS_* keys.
                              Only the sidecar reads it.'
                          storage:
                            minimum: 0
                            pattern: ^([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-preserve-unknown-fields: true
                            description: The disk space that the file needs, with its archive. A pod that copies over 1Gi
                              requests ephemeral storage.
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
                          - message: 'remove shareProcessNamespace and hostPID: stopping a command signals every process that
                              it can see'
                            rule: '!has(self.shareProcessNamespace) || !self.shareProcessNamespace'
                          - message: 'remove shareProcessNamespace and hostPID: stopping a command signals every process that
                              it can see'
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
                    script:
                      maxLength: 100000
                      minLength: 1
                      pattern: ^[^\x00]*$
                      type: string
                      description: 'A script for sh, or for the interpreter on its #! line. Past 100,000 characters, give
                        it in files instead.'
                    command:
                      items:
                        pattern: ^[^\x00]*$
                        type: string
                      maxItems: 4096
                      minItems: 1
                      type: array
                      description: A program and its arguments, passed without shell interpretation.
                    workingDir:
                      maxLength: 4096
                      minLength: 1
                      pattern: ^[^\x00]*$
                      type: string
                      description: 'Where the command starts. Default: the work directory if there are files, else the image''s
                        WORKDIR.'
                    retry:
                      properties:
                        maxRetries:
                          default: 0
                          description: How many times to retry the command; -1 for no limit. Exit statuses 0, 137 and 143
                            are never retried.
                          minimum: -1
                          type: integer
                        exitCodes:
                          items:
                            type: integer
                          maxItems: 256
                          type: array
                          description: 'Retry only these exit statuses. Default: every error.'
                        intervalSeconds:
                          default: 1
                          description: The delay before each retry.
                          maximum: 2147483647
                          minimum: 1
                          type: integer
                        failuresValiditySeconds:
                          maximum: 2147483647
                          minimum: 1
                          type: integer
                          description: Failures older than this do not count.
                      type: object
                      description: Retry a failed command in the same pod, with the same container id and directories.
                    name:
                      description: The task's name. Its instances are labelled NAME/INDEX.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    instances:
                      maximum: 100000
                      minimum: 1
                      type: integer
                      description: 'How many instances to run; each gets KYARN_TASK_INDEX, from 0. Default: 1.'
                    parameters:
                      maxProperties: 1
                      minProperties: 1
                      properties:
                        list:
                          items:
                            type: object
                            additionalProperties:
                              x-kubernetes-preserve-unknown-fields: true
                          maxItems: 100000
                          minItems: 1
                          type: array
                          description: One instance for each entry, which maps variables to values.
                        grid:
                          maxProperties: 32
                          minProperties: 1
                          type: object
                          description: One instance for each combination. Variables are taken in alphabetical order; the last
                            changes fastest.
                          additionalProperties:
                            items:
                              x-kubernetes-preserve-unknown-fields: true
                            minItems: 1
                            type: array
                      type: object
                      description: 'Environment variables that differ between instances: either list or grid.'
                    indexes:
                      maxLength: 262144
                      pattern: ^[0-9]+(-[0-9]+)?(,[0-9]+(-[0-9]+)?)*$
                      type: string
                      description: Run only these instances, such as 3,17-19.
                    parallelism:
                      maximum: 10000
                      minimum: 1
                      type: integer
                      description: 'How many instances run at once. Default: 32, or all of a service''s or a gang''s.'
                    maxRetries:
                      default: 0
                      description: How many times a failed instance is retried. Eviction, preemption and node loss do not
                        count.
                      maximum: 1000
                      minimum: 0
                      type: integer
                    maxFailedInstances:
                      minimum: 0
                      type: integer
                      description: 'How many instances may fail permanently; one more stops and fails the application. Default:
                        run them all, and fail if any did.'
                    timeoutSeconds:
                      maximum: 2147483647
                      minimum: 1
                      type: integer
                      description: An instance that runs longer than this is stopped and counts as failed.
                    dependsOn:
                      items:
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                      maxItems: 100
                      type: array
                      description: Tasks that must have succeeded, or services that must have started, first.
                    service:
                      default: false
                      description: The task runs until the other tasks have ended. Dependent tasks get its addresses in KYARN_SERVICE_<NAME>.
                      type: boolean
                    gang:
                      default: false
                      description: All instances are given their pods at once, or none is.
                      type: boolean
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: give exactly one of script and command
                    rule: '(has(self.script) ? 1 : 0) + (has(self.command) ? 1 : 0) == 1'
                  - message: give instances or parameters, not both
                    rule: '!(has(self.instances) && has(self.parameters))'
                maxItems: 100
                minItems: 1
                type: array
                description: 'Instead of master: commands for the built-in ApplicationMaster to run.'
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              profiles:
                items:
                  properties:
                    image:
                      maxLength: 1024
                      minLength: 1
                      pattern: ^\S+$
                      type: string
                      description: 'The container image; its ENTRYPOINT is not run. Default: the application''s, else the
                        chart''s.'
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
                            description: 'Where the value comes from, as in a pod: secretKeyRef, configMapKeyRef, fieldRef
                              or resourceFieldRef.'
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
                            description: The link's path in the work directory. A final component of * links each entry of
                              a directory or archive.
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
                            description: 'Archive is unpacked. Pattern unpacks a jar''s matching entries beside it. Default:
                              a zip or tar is an Archive.'
                          visibility:
                            enum:
                            - Application
                            - Private
                            - Public
                            type: string
                            description: 'The scope of the node''s cached copy: this application (default), its namespace,
                              or, given sha256, everyone.'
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
                                description: A key of the object. If omitted, the link is a directory with a file for each
                                  key.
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
                                description: A key of the object. If omitted, the link is a directory with a file for each
                                  key.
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
                            description: 'A Secret with credentials for url: username and password, or token, or AWS_* keys.
                              Only the sidecar reads it.'
                          storage:
                            minimum: 0
                            pattern: ^([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-preserve-unknown-fields: true
                            description: The disk space that the file needs, with its archive. A pod that copies over 1Gi
                              requests ephemeral storage.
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
                          - message: 'remove shareProcessNamespace and hostPID: stopping a command signals every process that
                              it can see'
                            rule: '!has(self.shareProcessNamespace) || !self.shareProcessNamespace'
                          - message: 'remove shareProcessNamespace and hostPID: stopping a command signals every process that
                              it can see'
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
                    name:
                      description: The name by which an ask selects this profile.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 100
                type: array
                description: Named pod configurations that the master's asks can select.
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              queue:
                default: default
                description: The queue to run in. Changing it moves the application.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              priority:
                default: 0
                description: The priority within the queue. Higher is served first.
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              lifetimeSeconds:
                maximum: 2147483647
                minimum: 1
                type: integer
                description: Kill the application this long after its creation, waiting and retries included.
              kill:
                default: false
                description: Set to true to kill the application and keep its record.
                type: boolean
              ttlSecondsAfterFinished:
                maximum: 2147483647
                minimum: 0
                type: integer
                description: Delete the application this long after it ends, once its logs are stored.
              maxAttempts:
                default: 2
                description: How many attempts may fail. Eviction and node loss do not count, but with 1 the command never
                  starts twice.
                maximum: 2147483647
                minimum: 1
                type: integer
              attemptFailuresValiditySeconds:
                maximum: 2147483647
                minimum: 1
                type: integer
                description: Failed attempts older than this do not count.
              keepContainers:
                default: false
                description: Keep running containers for the next attempt when an attempt fails. Always true for tasks.
                type: boolean
              launchTimeoutSeconds:
                default: 600
                description: How long a pod that has a node may take to start, image pull included.
                maximum: 2147483647
                minimum: 1
                type: integer
              type:
                default: YARN
                description: The application type, such as SPARK.
                maxLength: 20
                minLength: 1
                type: string
              tags:
                items:
                  maxLength: 100
                  type: string
                maxItems: 10
                type: array
                description: Arbitrary tags, as in YARN.
              logs:
                properties:
                  policy:
                    default: All
                    description: The containers whose logs are stored.
                    enum:
                    - All
                    - AMOnly
                    - Failed
                    - AMOrFailed
                    - None
                    type: string
                  include:
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 100
                    type: array
                    description: Keep only the log files that match one of these glob patterns.
                  exclude:
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 100
                    type: array
                    description: Leave out the log files that match one of these glob patterns.
                type: object
                description: 'Which logs are kept in the store. Default: all.'
              hadoop:
                properties:
                  cpuPerVcore:
                    default: '1'
                    description: The CPU that a pod requests for each of its container's virtual cores.
                    minimum: 0
                    pattern: ^([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-preserve-unknown-fields: true
                  signedId:
                    description: The application id that the operator issued, signed for this namespace. It can be used only
                      once.
                    maxLength: 512
                    type: string
                  name:
                    description: The application name that the Hadoop client submitted.
                    maxLength: 1024
                    type: string
                  user:
                    description: 'The Hadoop user: the owner of the staging directory, and USER in every container.'
                    maxLength: 255
                    minLength: 1
                    pattern: ^[^\x00-\x1f]+$
                    type: string
                required:
                - signedId
                - name
                - user
                type: object
                description: Written by the gateway for an application whose master uses Hadoop RPC.
            type: object
            x-kubernetes-validations:
            - message: give exactly one of master and tasks
              rule: '(has(self.master) ? 1 : 0) + (has(self.tasks) ? 1 : 0) == 1'
            - message: a kill cannot be taken back; create a new Application
              rule: self.kill || !oldSelf.kill
            - rule: has(self.image) == has(oldSelf.image) && (!has(self.image) || self.image == oldSelf.image)
              message: 'spec.image is immutable: delete the Application and create it again. Only queue, priority, lifetimeSeconds,
                kill, ttlSecondsAfterFinished may change'
            - rule: has(self.env) == has(oldSelf.env) && (!has(self.env) || self.env == oldSelf.env)
              message: 'spec.env is immutable: delete the Application and create it again. Only queue, priority, lifetimeSeconds,
                kill, ttlSecondsAfterFinished may change'
            - rule: has(self.files) == has(oldSelf.files) && (!has(self.files) || self.files == oldSelf.files)
              message: 'spec.files is immutable: delete the Application and create it again. Only queue, priority, lifetimeSeconds,
                kill, ttlSecondsAfterFinished may change'
            - rule: has(self.podTemplate) == has(oldSelf.podTemplate) && (!has(self.podTemplate) || self.podTemplate == oldSelf.podTemplate)
              message: 'spec.podTemplate is immutable: delete the Application and create it again. Only queue, priority, lifetimeSeconds,
                kill, ttlSecondsAfterFinished may change'
            - rule: has(self.master) == has(oldSelf.master) && (!has(self.master) || self.master == oldSelf.master)
              message: 'spec.master is immutable: delete the Application and create it again. Only queue, priority, lifetimeSeconds,
                kill, ttlSecondsAfterFinished may change'
            - rule: has(self.tasks) == has(oldSelf.tasks) && (!has(self.tasks) || self.tasks == oldSelf.tasks)
              message: 'spec.tasks is immutable: delete the Application and create it again. Only queue, priority, lifetimeSeconds,
                kill, ttlSecondsAfterFinished may change'
            - rule: has(self.profiles) == has(oldSelf.profiles) && (!has(self.profiles) || self.profiles == oldSelf.profiles)
              message: 'spec.profiles is immutable: delete the Application and create it again. Only queue, priority, lifetimeSeconds,
                kill, ttlSecondsAfterFinished may change'
            - rule: has(self.maxAttempts) == has(oldSelf.maxAttempts) && (!has(self.maxAttempts) || self.maxAttempts == oldSelf.maxAttempts)
              message: 'spec.maxAttempts is immutable: delete the Application and create it again. Only queue, priority, lifetimeSeconds,
                kill, ttlSecondsAfterFinished may change'
            - rule: has(self.attemptFailuresValiditySeconds) == has(oldSelf.attemptFailuresValiditySeconds) && (!has(self.attemptFailuresValiditySeconds)
                || self.attemptFailuresValiditySeconds == oldSelf.attemptFailuresValiditySeconds)
              message: 'spec.attemptFailuresValiditySeconds is immutable: delete the Application and create it again. Only
                queue, priority, lifetimeSeconds, kill, ttlSecondsAfterFinished may change'
            - rule: has(self.keepContainers) == has(oldSelf.keepContainers) && (!has(self.keepContainers) || self.keepContainers
                == oldSelf.keepContainers)
              message: 'spec.keepContainers is immutable: delete the Application and create it again. Only queue, priority,
                lifetimeSeconds, kill, ttlSecondsAfterFinished may change'
            - rule: has(self.launchTimeoutSeconds) == has(oldSelf.launchTimeoutSeconds) && (!has(self.launchTimeoutSeconds)
                || self.launchTimeoutSeconds == oldSelf.launchTimeoutSeconds)
              message: 'spec.launchTimeoutSeconds is immutable: delete the Application and create it again. Only queue, priority,
                lifetimeSeconds, kill, ttlSecondsAfterFinished may change'
            - rule: has(self.type) == has(oldSelf.type) && (!has(self.type) || self.type == oldSelf.type)
              message: 'spec.type is immutable: delete the Application and create it again. Only queue, priority, lifetimeSeconds,
                kill, ttlSecondsAfterFinished may change'
            - rule: has(self.tags) == has(oldSelf.tags) && (!has(self.tags) || self.tags == oldSelf.tags)
              message: 'spec.tags is immutable: delete the Application and create it again. Only queue, priority, lifetimeSeconds,
                kill, ttlSecondsAfterFinished may change'
            - rule: has(self.logs) == has(oldSelf.logs) && (!has(self.logs) || self.logs == oldSelf.logs)
              message: 'spec.logs is immutable: delete the Application and create it again. Only queue, priority, lifetimeSeconds,
                kill, ttlSecondsAfterFinished may change'
            - rule: has(self.hadoop) == has(oldSelf.hadoop) && (!has(self.hadoop) || self.hadoop == oldSelf.hadoop)
              message: 'spec.hadoop is immutable: delete the Application and create it again. Only queue, priority, lifetimeSeconds,
                kill, ttlSecondsAfterFinished may change'
          status:
            description: The application's state and progress.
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
                - NEW_SAVING
                - SUBMITTED
                - ACCEPTED
                - RUNNING
                - KILLING
                - FINAL_SAVING
                - FINISHING
                - FINISHED
                - FAILED
                - KILLED
                type: string
                description: YARN's state of the application.
              applicationId:
                type: string
                description: YARN's id of the application.
              queue:
                type: string
                description: The application's current queue. It differs from spec.queue while a move is refused.
              moveRefusal:
                type: string
                description: The reason why the application has not been moved to spec.queue.
              refusedQueue:
                type: string
                description: The queue that moveRefusal refers to.
              queueLimits:
                description: The current queue's limits on the application's priority and lifetime, if any.
                properties:
                  maxPriority:
                    type: integer
                    description: The application's spec.priority is capped at this value.
                  defaultLifetimeSeconds:
                    type: integer
                    description: The application's lifetime if spec.lifetimeSeconds is not set.
                  maxLifetimeSeconds:
                    type: integer
                    description: The application's lifetime is capped at this value.
                type: object
              attempt:
                description: The number of the current attempt, from 1.
                type: integer
              failedAttempts:
                description: The most recent failed attempts. They decide whether another attempt starts.
                items:
                  properties:
                    attempt:
                      description: The attempt's number.
                      type: integer
                    exitStatus:
                      description: The exit status of the attempt's master.
                      type: integer
                    time:
                      description: When the attempt ended.
                      format: date-time
                      type: string
                  required:
                  - attempt
                  - exitStatus
                  - time
                  type: object
                type: array
              earlierFailures:
                description: The number of failures that count toward maxAttempts and are no longer listed in failedAttempts.
                type: integer
              nextAttemptTime:
                format: date-time
                type: string
                description: When the back-off before the current attempt ends.
              progress:
                description: Percent done, as the master reports it.
                type: integer
              logAggregationStatus:
                description: SUCCEEDED once every log is completely stored.
                enum:
                - DISABLED
                - NOT_START
                - RUNNING
                - RUNNING_WITH_FAILURE
                - SUCCEEDED
                - FAILED
                - TIME_OUT
                type: string
              logAggregationDiagnostics:
                type: string
                description: Why logs are late or incomplete.
              logsLost:
                enum:
                - FAILED
                - TIME_OUT
                type: string
                description: 'Set once a log is known to be incomplete: the final value of logAggregationStatus.'
              oomDiagnostics:
                type: string
                description: The last container in which the kernel killed a process for lack of memory. diagnostics repeats
                  it.
              fileVersions:
                additionalProperties:
                  type: string
                type: object
                description: The version of each file that its containers have localized. Sources and versions are hashed.
              usage:
                properties:
                  containers:
                    default: 0
                    description: Containers running now, the master's included.
                    type: integer
                  memoryBytes:
                    default: 0
                    description: The current memory usage of the running containers.
                    type: integer
                  cpuMillis:
                    default: 0
                    description: The current CPU usage of the running containers, in thousandths of a core.
                    type: integer
                  peakMemoryBytes:
                    default: 0
                    description: The highest memoryBytes observed.
                    type: integer
                  cpuSeconds:
                    default: 0
                    description: CPU time used so far.
                    type: number
                  memoryMiBSeconds:
                    default: 0
                    description: The memory allocated to each container, times the seconds for which it was held.
                    type: number
                  vcoreSeconds:
                    default: 0
                    description: The virtual cores allocated to each container, times the seconds for which it was held.
                    type: number
                  allocatedMemoryMiB:
                    default: 0
                    description: The memory allocated now. memoryMiBSeconds grows by this much each second after accountedTime.
                    type: number
                  allocatedVcores:
                    default: 0
                    description: The virtual cores allocated now. vcoreSeconds grows by this much each second after accountedTime.
                    type: number
                  accountedTime:
                    format: date-time
                    type: string
                    description: The time up to which memoryMiBSeconds and vcoreSeconds are counted.
                type: object
                description: Resources in use, summed over containers.
              tasks:
                items:
                  properties:
                    name:
                      description: The task's name.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    total:
                      default: 0
                      description: Instances to run.
                      type: integer
                    running:
                      default: 0
                      description: Instances running now.
                      type: integer
                    succeeded:
                      default: 0
                      description: Instances that succeeded.
                      type: integer
                    failed:
                      default: 0
                      description: Instances that failed permanently.
                      type: integer
                    stopped:
                      default: 0
                      description: Instances that were running when the application ended. Services end this way.
                      type: integer
                    runningIndexes:
                      maxLength: 65536
                      type: string
                      description: The indexes of the running instances.
                    stoppedIndexes:
                      maxLength: 65536
                      type: string
                      description: The indexes of the stopped instances. unfinishedIndexes includes them.
                    failedIndexes:
                      maxLength: 65536
                      type: string
                      description: The indexes of the instances that failed permanently, such as 3,17-19.
                    unfinishedIndexes:
                      maxLength: 65536
                      type: string
                      description: The indexes of the instances that have neither succeeded nor failed.
                  required:
                  - name
                  type: object
                type: array
                description: Counts for each task.
              taskFailures:
                items:
                  properties:
                    task:
                      description: The task's name.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    index:
                      description: The instance's index.
                      type: integer
                    containerId:
                      description: The container of the instance's last run.
                      maxLength: 100
                      type: string
                    exitStatus:
                      description: That container's exit status.
                      type: integer
                    diagnostics:
                      default: ''
                      description: The cause, and the end of stderr.
                      maxLength: 2048
                      type: string
                  required:
                  - task
                  - index
                  - containerId
                  - exitStatus
                  type: object
                type: array
                description: The first 20 instances that failed permanently.
              checkpoint:
                type: string
                description: The checkpoint that the master saved for its next attempt.
              conditions:
                description: Complete or Failed, once the application has ended.
                items:
                  properties:
                    type:
                      description: Complete (it succeeded) or Failed (any other end).
                      type: string
                    status:
                      description: Always True.
                      type: string
                    reason:
                      description: The cause, as a CamelCase identifier.
                      type: string
                    message:
                      description: The cause, as a sentence.
                      type: string
                    lastTransitionTime:
                      description: When the application ended.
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
