apiVersion: v1
kind: Namespace
metadata:
  labels:
    pod-security.kubernetes.io/enforce: privileged
  name: pilotlight-system
---
apiVersion: v1
kind: Namespace
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-nodes
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machineconfigs.machineconfiguration.openshift.io
spec:
  group: machineconfiguration.openshift.io
  names:
    kind: MachineConfig
    listKind: MachineConfigList
    plural: machineconfigs
    shortNames:
    - mc
    singular: machineconfig
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.annotations.machineconfiguration\.openshift\.io/generated-by-controller-version
      name: GeneratedByController
      type: string
    - jsonPath: .spec.config.ignition.version
      name: IgnitionVersion
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Part of the configuration of the machines in the pools that select it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              baseOSExtensionsContainerImage:
                description: The container image that holds the extensions.
                type: string
              config:
                description: An Ignition config of spec 2.2, or 3.0 to 3.6.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              extensions:
                description: Optional parts of the operating system to install.
                items:
                  type: string
                type: array
              fips:
                description: FIPS mode, which is on if any config of the pool asks for it.
                type: boolean
              kernelArguments:
                description: Arguments to add to the kernel command line.
                items:
                  type: string
                nullable: true
                type: array
              kernelType:
                description: The kernel to run.
                enum:
                - ""
                - default
                - realtime
                - 64k-pages
                type: string
              osImageURL:
                description: The operating system's container image.
                type: string
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
        x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-validations:
        - message: unknown field; the fields here are apiVersion, kind, metadata, spec
          rule: "size(dyn(self)) <= (has(dyn(self).apiVersion) ? 1 : 0) + (has(dyn(self).kind) ? 1 : 0) + (has(dyn(self).metadata) ? 1 : 0) + (has(dyn(self).spec) ? 1 : 0)"
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machineconfigpools.machineconfiguration.openshift.io
spec:
  group: machineconfiguration.openshift.io
  names:
    kind: MachineConfigPool
    listKind: MachineConfigPoolList
    plural: machineconfigpools
    shortNames:
    - mcp
    singular: machineconfigpool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.configuration.name
      name: Config
      type: string
    - jsonPath: .status.conditions[?(@.type=="Updated")].status
      name: Updated
      type: string
    - jsonPath: .status.conditions[?(@.type=="Updating")].status
      name: Updating
      type: string
    - jsonPath: .status.conditions[?(@.type=="Degraded")].status
      name: Degraded
      type: string
    - jsonPath: .status.machineCount
      name: MachineCount
      type: number
    - jsonPath: .status.readyMachineCount
      name: ReadyMachineCount
      type: number
    - jsonPath: .status.updatedMachineCount
      name: UpdatedMachineCount
      type: number
    - jsonPath: .status.degradedMachineCount
      name: DegradedMachineCount
      type: number
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Machines that share one target revision.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              configuration:
                description: The target revision, which the pool's nodes should run. The controller sets it.
                properties:
                  apiVersion:
                    type: string
                  fieldPath:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                  resourceVersion:
                    type: string
                  source:
                    items:
                      properties:
                        apiVersion:
                          type: string
                        fieldPath:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                        resourceVersion:
                          type: string
                        uid:
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: unknown field; the fields here are apiVersion, fieldPath, kind, name, namespace, resourceVersion, uid
                        rule: "size(dyn(self)) <= (has(dyn(self).apiVersion) ? 1 : 0) + (has(dyn(self).fieldPath) ? 1 : 0) + (has(dyn(self).kind) ? 1 : 0) + (has(dyn(self).name) ? 1 : 0) + (has(dyn(self).__namespace__) ? 1 : 0) + (has(dyn(self).resourceVersion) ? 1 : 0) + (has(dyn(self).uid) ? 1 : 0)"
                    maxItems: 100000
                    type: array
                  uid:
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are apiVersion, fieldPath, kind, name, namespace, resourceVersion, source, uid
                  rule: "size(dyn(self)) <= (has(dyn(self).apiVersion) ? 1 : 0) + (has(dyn(self).fieldPath) ? 1 : 0) + (has(dyn(self).kind) ? 1 : 0) + (has(dyn(self).name) ? 1 : 0) + (has(dyn(self).__namespace__) ? 1 : 0) + (has(dyn(self).resourceVersion) ? 1 : 0) + (has(dyn(self).source) ? 1 : 0) + (has(dyn(self).uid) ? 1 : 0)"
              machineConfigSelector:
                description: Selects the MachineConfigs to merge. If unset, none are selected.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - Exists
                          - DoesNotExist
                          - In
                          - NotIn
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: unknown field; the fields here are key, operator, values
                        rule: "size(dyn(self)) <= (has(dyn(self).key) ? 1 : 0) + (has(dyn(self).operator) ? 1 : 0) + (has(dyn(self).values) ? 1 : 0)"
                    maxItems: 100000
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are matchExpressions, matchLabels
                  rule: "size(dyn(self)) <= (has(dyn(self).matchExpressions) ? 1 : 0) + (has(dyn(self).matchLabels) ? 1 : 0)"
              maxUnavailable:
                description: How many nodes may be unavailable at once, as a number or a percentage. Default 1.
                x-kubernetes-int-or-string: true
              nodeSelector:
                description: Selects the pool's nodes. If unset or empty, none are selected.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - Exists
                          - DoesNotExist
                          - In
                          - NotIn
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: unknown field; the fields here are key, operator, values
                        rule: "size(dyn(self)) <= (has(dyn(self).key) ? 1 : 0) + (has(dyn(self).operator) ? 1 : 0) + (has(dyn(self).values) ? 1 : 0)"
                    maxItems: 100000
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are matchExpressions, matchLabels
                  rule: "size(dyn(self)) <= (has(dyn(self).matchExpressions) ? 1 : 0) + (has(dyn(self).matchLabels) ? 1 : 0)"
              osImageStream:
                description: Accepted for compatibility, and ignored.
                properties:
                  name:
                    type: string
                required:
                - name
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are name
                  rule: "size(dyn(self)) <= (has(dyn(self).name) ? 1 : 0)"
              paused:
                description: While true, no node starts an update.
                type: boolean
              pinnedImageSets:
                description: Accepted for compatibility, and ignored.
                items:
                  properties:
                    name:
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                  - message: unknown field; the fields here are name
                    rule: "size(dyn(self)) <= (has(dyn(self).name) ? 1 : 0)"
                maxItems: 100
                type: array
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: unknown field; the fields here are configuration, machineConfigSelector, maxUnavailable, nodeSelector, osImageStream, paused, pinnedImageSets
              rule: "size(dyn(self)) <= (has(dyn(self).configuration) ? 1 : 0) + (has(dyn(self).machineConfigSelector) ? 1 : 0) + (has(dyn(self).maxUnavailable) ? 1 : 0) + (has(dyn(self).nodeSelector) ? 1 : 0) + (has(dyn(self).osImageStream) ? 1 : 0) + (has(dyn(self).paused) ? 1 : 0) + (has(dyn(self).pinnedImageSets) ? 1 : 0)"
          status:
            properties:
              certExpirys:
                items:
                  properties:
                    bundle:
                      type: string
                    expiry:
                      type: string
                    subject:
                      type: string
                  type: object
                type: array
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              configuration:
                description: The last revision that the whole pool ran.
                properties:
                  apiVersion:
                    type: string
                  fieldPath:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                  resourceVersion:
                    type: string
                  source:
                    items:
                      properties:
                        apiVersion:
                          type: string
                        fieldPath:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                        resourceVersion:
                          type: string
                        uid:
                          type: string
                      type: object
                    type: array
                  uid:
                    type: string
                type: object
              degradedMachineCount:
                format: int64
                type: integer
              machineCount:
                format: int64
                type: integer
              observedGeneration:
                format: int64
                type: integer
              osImageStream:
                properties:
                  name:
                    type: string
                required:
                - name
                type: object
              poolSynchronizersStatus:
                items:
                  properties:
                    availableMachineCount:
                      format: int64
                      type: integer
                    machineCount:
                      format: int64
                      type: integer
                    observedGeneration:
                      format: int64
                      type: integer
                    poolSynchronizerType:
                      type: string
                    readyMachineCount:
                      format: int64
                      type: integer
                    unavailableMachineCount:
                      format: int64
                      type: integer
                    updatedMachineCount:
                      format: int64
                      type: integer
                  type: object
                type: array
              readyMachineCount:
                format: int64
                type: integer
              unavailableMachineCount:
                format: int64
                type: integer
              updatedMachineCount:
                format: int64
                type: integer
            type: object
        type: object
        x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-validations:
        - message: unknown field; the fields here are apiVersion, kind, metadata, spec, status
          rule: "size(dyn(self)) <= (has(dyn(self).apiVersion) ? 1 : 0) + (has(dyn(self).kind) ? 1 : 0) + (has(dyn(self).metadata) ? 1 : 0) + (has(dyn(self).spec) ? 1 : 0) + (has(dyn(self).status) ? 1 : 0)"
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: kubeletconfigs.machineconfiguration.openshift.io
spec:
  group: machineconfiguration.openshift.io
  names:
    kind: KubeletConfig
    listKind: KubeletConfigList
    plural: kubeletconfigs
    singular: kubeletconfig
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Settings of the kubelet, for the pools that it selects.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              autoSizingReserved:
                description: Reserve memory and CPU for the system based on the node's size.
                type: boolean
              kubeletConfig:
                description: Fields of a KubeletConfiguration.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              logLevel:
                description: The kubelet's verbosity.
                maximum: 10
                minimum: 0
                type: integer
              machineConfigPoolSelector:
                description: Selects the pools that these settings apply to, by their labels.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - Exists
                          - DoesNotExist
                          - In
                          - NotIn
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: unknown field; the fields here are key, operator, values
                        rule: "size(dyn(self)) <= (has(dyn(self).key) ? 1 : 0) + (has(dyn(self).operator) ? 1 : 0) + (has(dyn(self).values) ? 1 : 0)"
                    maxItems: 100000
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are matchExpressions, matchLabels
                  rule: "size(dyn(self)) <= (has(dyn(self).matchExpressions) ? 1 : 0) + (has(dyn(self).matchLabels) ? 1 : 0)"
              tlsSecurityProfile:
                description: The TLS versions and ciphers that the kubelet serves.
                properties:
                  custom:
                    properties:
                      ciphers:
                        items:
                          type: string
                        type: array
                      minTLSVersion:
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: unknown field; the fields here are ciphers, minTLSVersion
                      rule: "size(dyn(self)) <= (has(dyn(self).ciphers) ? 1 : 0) + (has(dyn(self).minTLSVersion) ? 1 : 0)"
                  intermediate:
                    properties: {}
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: unknown field; this object has no fields
                      rule: size(dyn(self)) == 0
                  modern:
                    properties: {}
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: unknown field; this object has no fields
                      rule: size(dyn(self)) == 0
                  old:
                    properties: {}
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: unknown field; this object has no fields
                      rule: size(dyn(self)) == 0
                  type:
                    enum:
                    - Intermediate
                    - Old
                    - Modern
                    - Custom
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are custom, intermediate, modern, old, type
                  rule: "size(dyn(self)) <= (has(dyn(self).custom) ? 1 : 0) + (has(dyn(self).intermediate) ? 1 : 0) + (has(dyn(self).modern) ? 1 : 0) + (has(dyn(self).old) ? 1 : 0) + (has(dyn(self).type) ? 1 : 0)"
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: unknown field; the fields here are autoSizingReserved, kubeletConfig, logLevel, machineConfigPoolSelector, tlsSecurityProfile
              rule: "size(dyn(self)) <= (has(dyn(self).autoSizingReserved) ? 1 : 0) + (has(dyn(self).kubeletConfig) ? 1 : 0) + (has(dyn(self).logLevel) ? 1 : 0) + (has(dyn(self).machineConfigPoolSelector) ? 1 : 0) + (has(dyn(self).tlsSecurityProfile) ? 1 : 0)"
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              observedGeneration:
                format: int64
                type: integer
            type: object
        type: object
        x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-validations:
        - message: unknown field; the fields here are apiVersion, kind, metadata, spec, status
          rule: "size(dyn(self)) <= (has(dyn(self).apiVersion) ? 1 : 0) + (has(dyn(self).kind) ? 1 : 0) + (has(dyn(self).metadata) ? 1 : 0) + (has(dyn(self).spec) ? 1 : 0) + (has(dyn(self).status) ? 1 : 0)"
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: containerruntimeconfigs.machineconfiguration.openshift.io
spec:
  group: machineconfiguration.openshift.io
  names:
    kind: ContainerRuntimeConfig
    listKind: ContainerRuntimeConfigList
    plural: containerruntimeconfigs
    shortNames:
    - ctrcfg
    singular: containerruntimeconfig
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Settings of CRI-O, for the pools that it selects.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              containerRuntimeConfig:
                properties:
                  additionalArtifactStores:
                    items:
                      properties:
                        path:
                          type: string
                      required:
                      - path
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: unknown field; the fields here are path
                        rule: "size(dyn(self)) <= (has(dyn(self).path) ? 1 : 0)"
                    maxItems: 10
                    minItems: 1
                    type: array
                  additionalImageStores:
                    items:
                      properties:
                        path:
                          type: string
                      required:
                      - path
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: unknown field; the fields here are path
                        rule: "size(dyn(self)) <= (has(dyn(self).path) ? 1 : 0)"
                    maxItems: 10
                    minItems: 1
                    type: array
                  additionalLayerStores:
                    items:
                      properties:
                        path:
                          type: string
                      required:
                      - path
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: unknown field; the fields here are path
                        rule: "size(dyn(self)) <= (has(dyn(self).path) ? 1 : 0)"
                    maxItems: 5
                    minItems: 1
                    type: array
                  defaultRuntime:
                    enum:
                    - ""
                    - crun
                    - runc
                    type: string
                  logLevel:
                    enum:
                    - ""
                    - fatal
                    - panic
                    - error
                    - warn
                    - info
                    - debug
                    - trace
                    type: string
                  logSizeMax:
                    description: The maximum size of a container's log, above 8192; negative for no limit.
                    x-kubernetes-int-or-string: true
                  overlaySize:
                    description: The maximum size of a container's writable layer.
                    x-kubernetes-int-or-string: true
                  pidsLimit:
                    description: "The maximum number of processes in a container: 0, or at least 20."
                    format: int64
                    type: integer
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are additionalArtifactStores, additionalImageStores, additionalLayerStores, defaultRuntime, logLevel, logSizeMax, overlaySize, pidsLimit
                  rule: "size(dyn(self)) <= (has(dyn(self).additionalArtifactStores) ? 1 : 0) + (has(dyn(self).additionalImageStores) ? 1 : 0) + (has(dyn(self).additionalLayerStores) ? 1 : 0) + (has(dyn(self).defaultRuntime) ? 1 : 0) + (has(dyn(self).logLevel) ? 1 : 0) + (has(dyn(self).logSizeMax) ? 1 : 0) + (has(dyn(self).overlaySize) ? 1 : 0) + (has(dyn(self).pidsLimit) ? 1 : 0)"
              machineConfigPoolSelector:
                description: Selects the pools that these settings apply to, by their labels.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - Exists
                          - DoesNotExist
                          - In
                          - NotIn
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: unknown field; the fields here are key, operator, values
                        rule: "size(dyn(self)) <= (has(dyn(self).key) ? 1 : 0) + (has(dyn(self).operator) ? 1 : 0) + (has(dyn(self).values) ? 1 : 0)"
                    maxItems: 100000
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are matchExpressions, matchLabels
                  rule: "size(dyn(self)) <= (has(dyn(self).matchExpressions) ? 1 : 0) + (has(dyn(self).matchLabels) ? 1 : 0)"
            required:
            - containerRuntimeConfig
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: unknown field; the fields here are containerRuntimeConfig, machineConfigPoolSelector
              rule: "size(dyn(self)) <= (has(dyn(self).containerRuntimeConfig) ? 1 : 0) + (has(dyn(self).machineConfigPoolSelector) ? 1 : 0)"
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              observedGeneration:
                format: int64
                type: integer
            type: object
        type: object
        x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-validations:
        - message: unknown field; the fields here are apiVersion, kind, metadata, spec, status
          rule: "size(dyn(self)) <= (has(dyn(self).apiVersion) ? 1 : 0) + (has(dyn(self).kind) ? 1 : 0) + (has(dyn(self).metadata) ? 1 : 0) + (has(dyn(self).spec) ? 1 : 0) + (has(dyn(self).status) ? 1 : 0)"
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: poolpolicies.pilotlight.dev
spec:
  group: pilotlight.dev
  names:
    kind: PoolPolicy
    listKind: PoolPolicyList
    plural: poolpolicies
    singular: poolpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Settings for the pool of the same name. A field that the pool itself sets wins.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              access:
                description: "Who may fetch the config: requests with a token (Token), those and a Host's network boot (Identifier), or anyone (Open). Default Token."
                enum:
                - Token
                - Identifier
                - Open
                type: string
              agent:
                description: The agent that a new machine gets, to keep it on its config. Default None.
                enum:
                - None
                - Converge
                - Cluster
                type: string
              boot:
                description: What the pool's machines boot from the network.
                properties:
                  args:
                    description: Kernel arguments for the network boot, placed before those of the configs.
                    items:
                      type: string
                    type: array
                  initrd:
                    items:
                      type: string
                    type: array
                  installDisk:
                    description: "The disk that `pilotlight hosts install` installs to: a path, or a selector with any of serial, wwn, model, minSizeGB, maxSizeGB and rotational, which must fit exactly one disk. If set, machines with no request boot from their disks."
                    x-kubernetes-preserve-unknown-fields: true
                  installImage:
                    description: For Flatcar, a URL or a file in --assets with the disk image to install. No signature is checked.
                    type: string
                  installMirror:
                    description: For Flatcar, a URL or a directory in --assets that has each release's signed image below its version. The default is Flatcar's own server.
                    type: string
                  kernel:
                    description: The kernel. Like `initrd` and `rootfs`, it is a file in the server's --assets or a URL, and `{arch}` and Flatcar's `{board}` are filled in.
                    type: string
                  rootfs:
                    description: The root filesystem image, for Fedora CoreOS and RHCOS.
                    type: string
                required:
                - kernel
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are args, initrd, installDisk, installImage, installMirror, kernel, rootfs
                  rule: "size(dyn(self)) <= (has(dyn(self).args) ? 1 : 0) + (has(dyn(self).initrd) ? 1 : 0) + (has(dyn(self).installDisk) ? 1 : 0) + (has(dyn(self).installImage) ? 1 : 0) + (has(dyn(self).installMirror) ? 1 : 0) + (has(dyn(self).kernel) ? 1 : 0) + (has(dyn(self).rootfs) ? 1 : 0)"
              disruption:
                description: Rules for the disruption that a change causes. The first match wins, and the built-in rules come last.
                items:
                  properties:
                    action:
                      enum:
                      - None
                      - Reload
                      - Restart
                      - Drain
                      - Reboot
                      type: string
                    path:
                      description: A file, or a directory with everything below it. `*` and `**` are wildcards.
                      type: string
                    service:
                      description: The service to reload or restart, or to restart after a drain. Defaults to `unit`.
                      type: string
                    unit:
                      description: A unit, with its drop-ins. `*` is a wildcard.
                      type: string
                  required:
                  - action
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                  - message: unknown field; the fields here are action, path, service, unit
                    rule: "size(dyn(self)) <= (has(dyn(self).action) ? 1 : 0) + (has(dyn(self).path) ? 1 : 0) + (has(dyn(self).service) ? 1 : 0) + (has(dyn(self).unit) ? 1 : 0)"
                maxItems: 100000
                type: array
              drift:
                description: "What a machine does about drift: outside changes to what it manages. Default Revert."
                enum:
                - Revert
                - Degrade
                - Report
                type: string
              hostname:
                description: The hostname template for machines that have no Host. `{pool}`, `{mac}`, `{uuid}` and `{serial}` are filled in.
                type: string
              join:
                description: The kubeadm cluster that new machines join.
                properties:
                  apiServer:
                    description: The API server's URL, as the machines reach it.
                    type: string
                  cniPlugins:
                    description: The URL and hash of a tar archive of CNI plugins, which is unpacked into /opt/cni/bin.
                    properties:
                      hash:
                        type: string
                      source:
                        type: string
                    required:
                    - source
                    - hash
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: unknown field; the fields here are hash, source
                      rule: "size(dyn(self)) <= (has(dyn(self).hash) ? 1 : 0) + (has(dyn(self).source) ? 1 : 0)"
                  kubelet:
                    description: The kubelet's URL and hash (sha256-HEX or sha512-HEX), if the image has no kubelet.
                    properties:
                      hash:
                        type: string
                      source:
                        type: string
                    required:
                    - source
                    - hash
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: unknown field; the fields here are hash, source
                      rule: "size(dyn(self)) <= (has(dyn(self).hash) ? 1 : 0) + (has(dyn(self).source) ? 1 : 0)"
                  runtime:
                    description: The container runtime in the machines' image. Default containerd.
                    enum:
                    - containerd
                    - crio
                    - cri-o
                    type: string
                required:
                - apiServer
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are apiServer, cniPlugins, kubelet, runtime
                  rule: "size(dyn(self)) <= (has(dyn(self).apiServer) ? 1 : 0) + (has(dyn(self).cniPlugins) ? 1 : 0) + (has(dyn(self).kubelet) ? 1 : 0) + (has(dyn(self).runtime) ? 1 : 0)"
              network:
                description: The network of a machine that has a Host. A Host's field replaces its pool's.
                properties:
                  address:
                    description: A Host's static addresses, each with its prefix length. With none, it uses DHCP.
                    x-kubernetes-preserve-unknown-fields: true
                  bond:
                    description: Joins the cards into the device bond0.
                    properties:
                      hashPolicy:
                        enum:
                        - layer2
                        - layer2+3
                        - layer3+4
                        - encap2+3
                        - encap3+4
                        type: string
                      lacpRate:
                        enum:
                        - slow
                        - fast
                        type: string
                      mode:
                        description: With none, a Host turns its pool's bond off.
                        enum:
                        - 802.3ad
                        - active-backup
                        - balance-rr
                        - balance-xor
                        - balance-tlb
                        - balance-alb
                        - broadcast
                        - none
                        type: string
                    required:
                    - mode
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: unknown field; the fields here are hashPolicy, lacpRate, mode
                      rule: "size(dyn(self)) <= (has(dyn(self).hashPolicy) ? 1 : 0) + (has(dyn(self).lacpRate) ? 1 : 0) + (has(dyn(self).mode) ? 1 : 0)"
                  dns:
                    description: The addresses of the name servers.
                    x-kubernetes-preserve-unknown-fields: true
                  gateway:
                    description: "The default gateway for static addresses: one for IPv4, and one for IPv6."
                    x-kubernetes-preserve-unknown-fields: true
                  interfaces:
                    description: "The cards, by MAC address or name. Default: all of `match.mac` for a bond, else the first."
                    x-kubernetes-preserve-unknown-fields: true
                  mtu:
                    maximum: 65535
                    minimum: 1280
                    type: integer
                  renderer:
                    description: "Whose files are written. Default: networkd on Flatcar, else NetworkManager."
                    enum:
                    - NetworkManager
                    - networkd
                    type: string
                  vlan:
                    description: The ID of a tagged VLAN; 0 is none.
                    maximum: 4094
                    minimum: 0
                    type: integer
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are address, bond, dns, gateway, interfaces, mtu, renderer, vlan
                  rule: "size(dyn(self)) <= (has(dyn(self).address) ? 1 : 0) + (has(dyn(self).bond) ? 1 : 0) + (has(dyn(self).dns) ? 1 : 0) + (has(dyn(self).gateway) ? 1 : 0) + (has(dyn(self).interfaces) ? 1 : 0) + (has(dyn(self).mtu) ? 1 : 0) + (has(dyn(self).renderer) ? 1 : 0) + (has(dyn(self).vlan) ? 1 : 0)"
              nodeLabels:
                additionalProperties:
                  type: string
                description: Labels to keep on each Node that joins through `join`.
                type: object
              nodeTaints:
                description: Taints for each Node that joins through `join`. Later changes are applied too.
                items:
                  properties:
                    effect:
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      type: string
                    value:
                      type: string
                  required:
                  - key
                  - effect
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                  - message: unknown field; the fields here are effect, key, value
                    rule: "size(dyn(self)) <= (has(dyn(self).effect) ? 1 : 0) + (has(dyn(self).key) ? 1 : 0) + (has(dyn(self).value) ? 1 : 0)"
                maxItems: 100000
                type: array
              osUpdates:
                description: With Coordinated, the OS's own updater downloads, and the agent reboots within the pool's limits. With Off, it does nothing. If unset, it is left as it is.
                enum:
                - Coordinated
                - "Off"
                - false
                x-kubernetes-preserve-unknown-fields: true
              reboot:
                properties:
                  minIntervalSeconds:
                    description: The minimum time between two reboots of a node.
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  strategy:
                    description: With Never, a required reboot stays pending until you reboot the machine.
                    enum:
                    - IfRequired
                    - Never
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are minIntervalSeconds, strategy
                  rule: "size(dyn(self)) <= (has(dyn(self).minIntervalSeconds) ? 1 : 0) + (has(dyn(self).strategy) ? 1 : 0)"
              rollout:
                properties:
                  applyTimeoutSeconds:
                    description: How long a node may take to apply a config before it counts as degraded.
                    maximum: 86400
                    minimum: 1
                    type: integer
                  canary:
                    description: How many nodes are updated first, and how long they must stay healthy before the rest.
                    properties:
                      nodes:
                        default: 1
                        maximum: 10000
                        minimum: 1
                        type: integer
                      soakSeconds:
                        default: 0
                        maximum: 2419200
                        minimum: 0
                        type: integer
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: unknown field; the fields here are nodes, soakSeconds
                      rule: "size(dyn(self)) <= (has(dyn(self).nodes) ? 1 : 0) + (has(dyn(self).soakSeconds) ? 1 : 0)"
                  checks:
                    description: Health checks that a machine must pass after an update, or it rolls back.
                    items:
                      properties:
                        exec:
                          description: A program that must succeed, and its arguments.
                          items:
                            type: string
                          type: array
                        timeoutSeconds:
                          description: How long the check is retried before it fails. Default 60.
                          maximum: 3600
                          minimum: 1
                          type: integer
                        unit:
                          description: A unit that must be active.
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: unknown field; the fields here are exec, timeoutSeconds, unit
                        rule: "size(dyn(self)) <= (has(dyn(self).exec) ? 1 : 0) + (has(dyn(self).timeoutSeconds) ? 1 : 0) + (has(dyn(self).unit) ? 1 : 0)"
                    maxItems: 100000
                    type: array
                  debounceSeconds:
                    description: How long to wait after an edit before rendering.
                    maximum: 3600
                    minimum: 0
                    type: integer
                  drainRetrySeconds:
                    description: How long to wait before retrying a refused eviction.
                    maximum: 1800
                    minimum: 1
                    type: integer
                  drainTimeoutSeconds:
                    description: How long a drain may take before it is reported as stuck. The drain continues.
                    maximum: 86400
                    minimum: 1
                    type: integer
                  historyLimit:
                    description: How many old revisions to keep; 0 keeps all.
                    maximum: 10000
                    minimum: 0
                    type: integer
                  onFailure:
                    description: Whether the nodes that have applied a failed revision stay on it or roll back. Default Halt.
                    enum:
                    - Halt
                    - Revert
                    type: string
                  oneZoneAtATime:
                    description: If true, nodes in different zones are never unavailable at once.
                    type: boolean
                  trialSeconds:
                    description: A machine rolls an update back unless it reaches its server within this time. Default 1200; 0 turns that off.
                    maximum: 86400
                    minimum: 0
                    type: integer
                  windows:
                    description: Maintenance windows. A drain or a reboot starts only inside one of them.
                    items:
                      properties:
                        days:
                          description: The days on which the window opens, such as Sat. Default all.
                          items:
                            type: string
                          type: array
                        minutes:
                          maximum: 10080
                          minimum: 1
                          type: integer
                        start:
                          description: The time at which the window opens, as HH:MM.
                          type: string
                        timeZone:
                          description: An IANA time zone, such as Europe/Berlin. Default UTC.
                          type: string
                      required:
                      - start
                      - minutes
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: unknown field; the fields here are days, minutes, start, timeZone
                        rule: "size(dyn(self)) <= (has(dyn(self).days) ? 1 : 0) + (has(dyn(self).minutes) ? 1 : 0) + (has(dyn(self).start) ? 1 : 0) + (has(dyn(self).timeZone) ? 1 : 0)"
                    maxItems: 100000
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are applyTimeoutSeconds, canary, checks, debounceSeconds, drainRetrySeconds, drainTimeoutSeconds, historyLimit, onFailure, oneZoneAtATime, trialSeconds, windows
                  rule: "size(dyn(self)) <= (has(dyn(self).applyTimeoutSeconds) ? 1 : 0) + (has(dyn(self).canary) ? 1 : 0) + (has(dyn(self).checks) ? 1 : 0) + (has(dyn(self).debounceSeconds) ? 1 : 0) + (has(dyn(self).drainRetrySeconds) ? 1 : 0) + (has(dyn(self).drainTimeoutSeconds) ? 1 : 0) + (has(dyn(self).historyLimit) ? 1 : 0) + (has(dyn(self).onFailure) ? 1 : 0) + (has(dyn(self).oneZoneAtATime) ? 1 : 0) + (has(dyn(self).trialSeconds) ? 1 : 0) + (has(dyn(self).windows) ? 1 : 0)"
              stageTimeoutSeconds:
                description: How long each stage of an install may take before its Host shows as stuck. Writing the disk gets three times as long. Default 1200.
                maximum: 86400
                minimum: 1
                type: integer
              vars:
                description: Variables for templates. A Host's variable replaces its pool's of the same name.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: unknown field; the fields here are access, agent, boot, disruption, drift, hostname, join, network, nodeLabels, nodeTaints, osUpdates, reboot, rollout, stageTimeoutSeconds, vars
              rule: "size(dyn(self)) <= (has(dyn(self).access) ? 1 : 0) + (has(dyn(self).agent) ? 1 : 0) + (has(dyn(self).boot) ? 1 : 0) + (has(dyn(self).disruption) ? 1 : 0) + (has(dyn(self).drift) ? 1 : 0) + (has(dyn(self).hostname) ? 1 : 0) + (has(dyn(self).join) ? 1 : 0) + (has(dyn(self).network) ? 1 : 0) + (has(dyn(self).nodeLabels) ? 1 : 0) + (has(dyn(self).nodeTaints) ? 1 : 0) + (has(dyn(self).osUpdates) ? 1 : 0) + (has(dyn(self).reboot) ? 1 : 0) + (has(dyn(self).rollout) ? 1 : 0) + (has(dyn(self).stageTimeoutSeconds) ? 1 : 0) + (has(dyn(self).vars) ? 1 : 0)"
        type: object
        x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-validations:
        - message: unknown field; the fields here are apiVersion, kind, metadata, spec
          rule: "size(dyn(self)) <= (has(dyn(self).apiVersion) ? 1 : 0) + (has(dyn(self).kind) ? 1 : 0) + (has(dyn(self).metadata) ? 1 : 0) + (has(dyn(self).spec) ? 1 : 0)"
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hosts.pilotlight.dev
spec:
  group: pilotlight.dev
  names:
    kind: Host
    listKind: HostList
    plural: hosts
    singular: host
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.pool
      name: Pool
      type: string
    - jsonPath: .status.install.stage
      name: Install
      type: string
    - jsonPath: .status.stage
      name: Stage
      type: string
    - jsonPath: .status.power.state
      name: Power
      type: string
    - jsonPath: .status.claim.machine.name
      name: Machine
      type: string
    - jsonPath: .status.os
      name: OS
      type: string
    - jsonPath: .status.kubelet
      name: Kubelet
      type: string
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One machine. Its name is its hostname and its Node's name.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              bmc:
                description: The machine's management controller.
                properties:
                  address:
                    description: redfish://HOST, with the system's path if the BMC has several.
                    type: string
                  credentialsName:
                    description: The secret with its `username` and `password`. No config can refer to it.
                    type: string
                  fingerprint:
                    description: The hash of its certificate, as sha256-HEX.
                    type: string
                required:
                - address
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are address, credentialsName, fingerprint
                  rule: "size(dyn(self)) <= (has(dyn(self).address) ? 1 : 0) + (has(dyn(self).credentialsName) ? 1 : 0) + (has(dyn(self).fingerprint) ? 1 : 0)"
              boot:
                description: Overrides the pool's network boot settings. `args` are appended to the pool's.
                properties:
                  args:
                    description: Kernel arguments for the network boot, placed before those of the configs.
                    items:
                      type: string
                    type: array
                  initrd:
                    items:
                      type: string
                    type: array
                  installDisk:
                    description: "The disk that `pilotlight hosts install` installs to: a path, or a selector with any of serial, wwn, model, minSizeGB, maxSizeGB and rotational, which must fit exactly one disk. If set, machines with no request boot from their disks."
                    x-kubernetes-preserve-unknown-fields: true
                  installImage:
                    description: For Flatcar, a URL or a file in --assets with the disk image to install. No signature is checked.
                    type: string
                  installMirror:
                    description: For Flatcar, a URL or a directory in --assets that has each release's signed image below its version. The default is Flatcar's own server.
                    type: string
                  kernel:
                    description: The kernel. Like `initrd` and `rootfs`, it is a file in the server's --assets or a URL, and `{arch}` and Flatcar's `{board}` are filled in.
                    type: string
                  rootfs:
                    description: The root filesystem image, for Fedora CoreOS and RHCOS.
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are args, initrd, installDisk, installImage, installMirror, kernel, rootfs
                  rule: "size(dyn(self)) <= (has(dyn(self).args) ? 1 : 0) + (has(dyn(self).initrd) ? 1 : 0) + (has(dyn(self).installDisk) ? 1 : 0) + (has(dyn(self).installImage) ? 1 : 0) + (has(dyn(self).installMirror) ? 1 : 0) + (has(dyn(self).kernel) ? 1 : 0) + (has(dyn(self).rootfs) ? 1 : 0)"
              claimable:
                description: A Machine may take the Host, and install it. The default is false.
                type: boolean
              config:
                description: An Ignition config, merged last.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              kernelArguments:
                description: Kernel arguments, appended to those of the pool's configs.
                items:
                  type: string
                type: array
              match:
                description: Identifiers of the machine; any one is enough to match. Each is a string or a list.
                properties:
                  mac:
                    x-kubernetes-preserve-unknown-fields: true
                  serial:
                    x-kubernetes-preserve-unknown-fields: true
                  uuid:
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are mac, serial, uuid
                  rule: "size(dyn(self)) <= (has(dyn(self).mac) ? 1 : 0) + (has(dyn(self).serial) ? 1 : 0) + (has(dyn(self).uuid) ? 1 : 0)"
              network:
                description: The network of a machine that has a Host. A Host's field replaces its pool's.
                properties:
                  address:
                    description: A Host's static addresses, each with its prefix length. With none, it uses DHCP.
                    x-kubernetes-preserve-unknown-fields: true
                  bond:
                    description: Joins the cards into the device bond0.
                    properties:
                      hashPolicy:
                        enum:
                        - layer2
                        - layer2+3
                        - layer3+4
                        - encap2+3
                        - encap3+4
                        type: string
                      lacpRate:
                        enum:
                        - slow
                        - fast
                        type: string
                      mode:
                        description: With none, a Host turns its pool's bond off.
                        enum:
                        - 802.3ad
                        - active-backup
                        - balance-rr
                        - balance-xor
                        - balance-tlb
                        - balance-alb
                        - broadcast
                        - none
                        type: string
                    required:
                    - mode
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: unknown field; the fields here are hashPolicy, lacpRate, mode
                      rule: "size(dyn(self)) <= (has(dyn(self).hashPolicy) ? 1 : 0) + (has(dyn(self).lacpRate) ? 1 : 0) + (has(dyn(self).mode) ? 1 : 0)"
                  dns:
                    description: The addresses of the name servers.
                    x-kubernetes-preserve-unknown-fields: true
                  gateway:
                    description: "The default gateway for static addresses: one for IPv4, and one for IPv6."
                    x-kubernetes-preserve-unknown-fields: true
                  interfaces:
                    description: "The cards, by MAC address or name. Default: all of `match.mac` for a bond, else the first."
                    x-kubernetes-preserve-unknown-fields: true
                  mtu:
                    maximum: 65535
                    minimum: 1280
                    type: integer
                  renderer:
                    description: "Whose files are written. Default: networkd on Flatcar, else NetworkManager."
                    enum:
                    - NetworkManager
                    - networkd
                    type: string
                  vlan:
                    description: The ID of a tagged VLAN; 0 is none.
                    maximum: 4094
                    minimum: 0
                    type: integer
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are address, bond, dns, gateway, interfaces, mtu, renderer, vlan
                  rule: "size(dyn(self)) <= (has(dyn(self).address) ? 1 : 0) + (has(dyn(self).bond) ? 1 : 0) + (has(dyn(self).dns) ? 1 : 0) + (has(dyn(self).gateway) ? 1 : 0) + (has(dyn(self).interfaces) ? 1 : 0) + (has(dyn(self).mtu) ? 1 : 0) + (has(dyn(self).renderer) ? 1 : 0) + (has(dyn(self).vlan) ? 1 : 0)"
              nodeLabels:
                additionalProperties:
                  type: string
                description: Labels to keep on each Node that joins through `join`.
                type: object
              nodeTaints:
                description: Taints for each Node that joins through `join`. Later changes are applied too.
                items:
                  properties:
                    effect:
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      type: string
                    value:
                      type: string
                  required:
                  - key
                  - effect
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                  - message: unknown field; the fields here are effect, key, value
                    rule: "size(dyn(self)) <= (has(dyn(self).effect) ? 1 : 0) + (has(dyn(self).key) ? 1 : 0) + (has(dyn(self).value) ? 1 : 0)"
                maxItems: 100000
                type: array
              pool:
                type: string
              vars:
                description: Variables for templates. A Host's variable replaces its pool's of the same name.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - pool
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: unknown field; the fields here are bmc, boot, claimable, config, kernelArguments, match, network, nodeLabels, nodeTaints, pool, vars
              rule: "size(dyn(self)) <= (has(dyn(self).bmc) ? 1 : 0) + (has(dyn(self).boot) ? 1 : 0) + (has(dyn(self).claimable) ? 1 : 0) + (has(dyn(self).config) ? 1 : 0) + (has(dyn(self).kernelArguments) ? 1 : 0) + (has(dyn(self).match) ? 1 : 0) + (has(dyn(self).network) ? 1 : 0) + (has(dyn(self).nodeLabels) ? 1 : 0) + (has(dyn(self).nodeTaints) ? 1 : 0) + (has(dyn(self).pool) ? 1 : 0) + (has(dyn(self).vars) ? 1 : 0)"
          status:
            properties:
              boot:
                description: The request from `pilotlight hosts boot`.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              claim:
                description: The Machine that has the Host.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              drainedFor:
                description: The `since` of the outage that the node is drained for.
                type: string
              fault:
                description: Why the controller cannot use the Host.
                type: string
              hardware:
                description: What the installer has found.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              install:
                description: The request from `pilotlight hosts install`, and its progress.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              installedOn:
                type: string
              isDiskReleased:
                type: boolean
              kubelet:
                type: string
              message:
                description: What the stage means, or what holds the machine up.
                type: string
              os:
                type: string
              outage:
                description: The request to take the machine out of service.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              parked:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              part:
                description: The HostPart that the node should run, if that depends on more than the Host, and a hash of what it took from the Host.
                properties:
                  inputs:
                    type: string
                  name:
                    type: string
                type: object
              power:
                description: What the BMC said when it was last asked.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              refusedLogin:
                description: Identifies credentials that the BMC has refused.
                type: string
              retired:
                type: string
              running:
                description: The last report from `converge` on the machine.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              stage:
                description: How far the machine has come.
                type: string
              starts:
                format: int64
                type: integer
              timeline:
                items:
                  properties:
                    at:
                      type: string
                    text:
                      type: string
                  type: object
                type: array
              uid:
                description: The UID of the Host that the fields below refer to.
                type: string
              version:
                format: int64
                type: integer
            type: object
        type: object
        x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-validations:
        - message: unknown field; the fields here are apiVersion, kind, metadata, spec, status
          rule: "size(dyn(self)) <= (has(dyn(self).apiVersion) ? 1 : 0) + (has(dyn(self).kind) ? 1 : 0) + (has(dyn(self).metadata) ? 1 : 0) + (has(dyn(self).spec) ? 1 : 0) + (has(dyn(self).status) ? 1 : 0)"
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hostparts.pilotlight.dev
spec:
  group: pilotlight.dev
  names:
    kind: HostPart
    listKind: HostPartList
    plural: hostparts
    singular: hostpart
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.host
      name: Host
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One version of a Host's overlay on its pool's config. The controller creates it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              config:
                description: The overlay's Ignition config, as JSON.
                type: string
              host:
                type: string
              kernelArguments:
                items:
                  type: string
                type: array
              replaces:
                description: The parts of the pool's config that the overlay has in full.
                properties:
                  files:
                    items:
                      type: string
                    type: array
                  kernelArguments:
                    type: boolean
                type: object
              secrets:
                description: The version of each secret that is the Host's own. A mark reveals nothing.
                items:
                  properties:
                    mark:
                      type: string
                    name:
                      type: string
                  type: object
                type: array
            type: object
            x-kubernetes-validations:
            - message: it is immutable
              rule: self == oldSelf
        type: object
    served: true
    storage: true
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-agent
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: request.userInfo.username == 'system:serviceaccount:pilotlight-system:pilotlight-agent'
    name: is-the-agent
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - nodes
      scope: "*"
  validations:
  - expression: object.metadata.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
    message: an agent may change only the Node that it runs on
    reason: Forbidden
  - expression: object.?spec == oldObject.?spec && object.metadata.?labels == oldObject.metadata.?labels && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences && object.metadata.?finalizers == oldObject.metadata.?finalizers
    message: an agent may change only annotations
    reason: Forbidden
  - expression: variables.after.all(key, key in variables.own || key in variables.before && variables.after[key] == variables.before[key]) && variables.before.all(key, key in variables.own || key in variables.after && variables.before[key] == variables.after[key])
    message: an agent may change only its own annotations
    reason: Forbidden
  variables:
  - expression: "[\"machineconfiguration.openshift.io/state\",\"machineconfiguration.openshift.io/currentConfig\",\"machineconfiguration.openshift.io/reason\",\"machineconfiguration.openshift.io/desiredDrain\",\"machineconfiguration.openshift.io/desiredConfig\",\"pilotlight.dev/force-reboot\",\"machineconfiguration.openshift.io/firstPivotConfig\",\"pilotlight.dev/reboot-pending\",\"machineconfiguration.openshift.io/post-config-action\",\"pilotlight.dev/current-host-part\",\"pilotlight.dev/desired-host-part\",\"pilotlight.dev/failed-revision\",\"pilotlight.dev/on-trial\",\"pilotlight.dev/owed-changes\",\"pilotlight.dev/takes-base\",\"pilotlight.dev/wanted-reboot\",\"pilotlight.dev/rebooted-for\",\"pilotlight.dev/refused-reboot\",\"pilotlight.dev/failed-os-update\"]"
    name: own
  - expression: oldObject.metadata.?annotations.orValue({})
    name: before
  - expression: object.metadata.?annotations.orValue({})
    name: after
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-agent
spec:
  policyName: pilotlight-agent
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/component: node-tokens
    app.kubernetes.io/name: pilotlight
  name: pilotlight-node-tokens
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: request.userInfo.username == 'system:serviceaccount:pilotlight-system:pilotlight-agent'
    name: is-the-agent
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - serviceaccounts/token
      scope: "*"
  validations:
  - expression: request.namespace == 'pilotlight-nodes' && request.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
    message: an agent may have a token only for the node that it runs on
    reason: Forbidden
  - expression: object.spec.expirationSeconds <= 3600
    message: a node's token lasts an hour at most
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/component: node-tokens
    app.kubernetes.io/name: pilotlight
  name: pilotlight-node-tokens
spec:
  policyName: pilotlight-node-tokens
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/component: grants
    app.kubernetes.io/name: pilotlight
  name: pilotlight-grants
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: request.userInfo.username == 'system:serviceaccount:pilotlight-system:pilotlight-controller'
    name: is-the-controller
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - rbac.authorization.k8s.io
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      - DELETE
      resources:
      - clusterroles
      - clusterrolebindings
      - roles
      - rolebindings
      scope: "*"
  validations:
  - expression: "(request.operation == 'DELETE' ? oldObject : object).metadata.name.startsWith('pilotlight:')"
    message: the controller may write only its own grants
    reason: Forbidden
  - expression: request.operation == 'DELETE' || (object.metadata.?labels.orValue({}).all(key, !key.contains('aggregate')))
    message: the controller may add to no other role
    reason: Forbidden
  - expression: request.operation == 'DELETE' || (object.?rules.orValue([]).all(rule, has(rule.resourceNames) && size(rule.resourceNames) > 0 && rule.apiGroups + rule.resources in [["machineconfiguration.openshift.io","machineconfigpools"],["machineconfiguration.openshift.io","machineconfigs"],["pilotlight.dev","poolpolicies"],["pilotlight.dev","hostparts"],["","secrets"]] && rule.verbs.all(verb, verb in ['get', 'list', 'watch'])))
    message: the controller may grant only the reading of named configs
    reason: Forbidden
  - expression: request.operation == 'DELETE' || (object.?roleRef.name.orValue('pilotlight:').startsWith('pilotlight:') && object.?subjects.orValue([]).all(it, it.kind == 'User' && it.name.startsWith('system:node:') || it.kind == 'ServiceAccount' && it.namespace == 'pilotlight-nodes'))
    message: the controller may bind only its own roles, and only to nodes
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/component: grants
    app.kubernetes.io/name: pilotlight
  name: pilotlight-grants
spec:
  policyName: pilotlight-grants
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: pilotlight
  name: pilotlight-server
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: request.userInfo.username == 'system:serviceaccount:pilotlight-system:pilotlight-server'
    name: is-the-server
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - configmaps
      scope: "*"
  validations:
  - expression: object.metadata.name in ["pilotlight-sightings","pilotlight-bootstrap-requests"]
    message: the server may create only its own ConfigMaps
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: pilotlight
  name: pilotlight-server
spec:
  policyName: pilotlight-server
  validationActions:
  - Deny
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: pilotlight
  name: pilotlight-server
  namespace: pilotlight-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
  name: pilotlight-controller
  namespace: pilotlight-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-agent
  namespace: pilotlight-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: pilotlight
  name: pilotlight-server
rules:
- apiGroups:
  - machineconfiguration.openshift.io
  resources:
  - machineconfigpools
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - machineconfiguration.openshift.io
  resources:
  - machineconfigs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - pilotlight.dev
  resources:
  - poolpolicies
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - pilotlight.dev
  resources:
  - hosts
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - operator.openshift.io
  resources:
  - machineconfigurations
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - pilotlight.dev
  resources:
  - hosts/status
  verbs:
  - patch
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: pilotlight
  name: pilotlight-server
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pilotlight-server
subjects:
- kind: ServiceAccount
  name: pilotlight-server
  namespace: pilotlight-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: pilotlight
  name: pilotlight-server
  namespace: pilotlight-system
rules:
- apiGroups:
  - ""
  resourceNames:
  - pilotlight-ca
  - pilotlight-token-keys
  - pilotlight-bootstrap-tokens
  resources:
  - secrets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resourceNames:
  - pilotlight-sightings
  resources:
  - configmaps
  verbs:
  - get
  - update
- apiGroups:
  - ""
  resourceNames:
  - pilotlight-bootstrap-requests
  resources:
  - configmaps
  verbs:
  - patch
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - create
- apiGroups:
  - security.openshift.io
  resourceNames:
  - hostnetwork-v2
  resources:
  - securitycontextconstraints
  verbs:
  - use
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: pilotlight
  name: pilotlight-server
  namespace: pilotlight-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pilotlight-server
subjects:
- kind: ServiceAccount
  name: pilotlight-server
  namespace: pilotlight-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: pilotlight
  name: pilotlight-server
  namespace: pilotlight-nodes
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resourceNames:
  - pilotlight-secret-marks
  resources:
  - configmaps
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: pilotlight
  name: pilotlight-server
  namespace: pilotlight-nodes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pilotlight-server
subjects:
- kind: ServiceAccount
  name: pilotlight-server
  namespace: pilotlight-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
  name: pilotlight-controller
rules:
- apiGroups:
  - machineconfiguration.openshift.io
  resources:
  - machineconfigs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - machineconfiguration.openshift.io
  resources:
  - machineconfigpools
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - machineconfiguration.openshift.io
  resources:
  - kubeletconfigs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - machineconfiguration.openshift.io
  resources:
  - containerruntimeconfigs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - pilotlight.dev
  resources:
  - poolpolicies
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - pilotlight.dev
  resources:
  - hosts
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - operator.openshift.io
  resources:
  - machineconfigurations
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - machineconfiguration.openshift.io
  resources:
  - machineconfigpools/status
  verbs:
  - patch
- apiGroups:
  - machineconfiguration.openshift.io
  resources:
  - kubeletconfigs/status
  verbs:
  - patch
- apiGroups:
  - machineconfiguration.openshift.io
  resources:
  - containerruntimeconfigs/status
  verbs:
  - patch
- apiGroups:
  - pilotlight.dev
  resources:
  - hosts/status
  verbs:
  - patch
- apiGroups:
  - machineconfiguration.openshift.io
  resources:
  - machineconfigs
  verbs:
  - create
  - update
  - patch
  - delete
- apiGroups:
  - machineconfiguration.openshift.io
  resources:
  - machineconfigpools
  verbs:
  - create
  - patch
- apiGroups:
  - pilotlight.dev
  resources:
  - hostparts
  verbs:
  - get
  - list
  - watch
  - create
  - delete
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - ""
  resources:
  - pods/eviction
  verbs:
  - create
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - get
- apiGroups:
  - certificates.k8s.io
  resources:
  - certificatesigningrequests
  verbs:
  - list
  - watch
- apiGroups:
  - certificates.k8s.io
  resources:
  - certificatesigningrequests/approval
  verbs:
  - patch
- apiGroups:
  - certificates.k8s.io
  resourceNames:
  - kubernetes.io/kube-apiserver-client-kubelet
  resources:
  - signers
  verbs:
  - approve
- apiGroups:
  - rbac.authorization.k8s.io
  resourceNames:
  - pilotlight-bootstrappers
  resources:
  - clusterrolebindings
  verbs:
  - get
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - clusterroles
  - clusterrolebindings
  verbs:
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ""
  resourceNames:
  - pilotlight-nodes
  resources:
  - namespaces
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - list
  - watch
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - machine-config-controller
  resources:
  - leases
  verbs:
  - list
  - watch
- apiGroups:
  - cluster.x-k8s.io
  resources:
  - machines
  verbs:
  - get
  - patch
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - pilotlight-webhook
  resources:
  - validatingwebhookconfigurations
  verbs:
  - get
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
  name: pilotlight-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pilotlight-controller
subjects:
- kind: ServiceAccount
  name: pilotlight-controller
  namespace: pilotlight-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
  name: pilotlight-controller
  namespace: default
rules:
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
  name: pilotlight-controller
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pilotlight-controller
subjects:
- kind: ServiceAccount
  name: pilotlight-controller
  namespace: pilotlight-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
  name: pilotlight-controller
  namespace: kube-public
rules:
- apiGroups:
  - ""
  resourceNames:
  - cluster-info
  resources:
  - configmaps
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
  name: pilotlight-controller
  namespace: kube-public
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pilotlight-controller
subjects:
- kind: ServiceAccount
  name: pilotlight-controller
  namespace: pilotlight-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
  name: pilotlight-controller
  namespace: kube-system
rules:
- apiGroups:
  - ""
  resourceNames:
  - kubelet-config
  resources:
  - configmaps
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - pilotlight-leader
  resources:
  - leases
  verbs:
  - get
  - update
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
  name: pilotlight-controller
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pilotlight-controller
subjects:
- kind: ServiceAccount
  name: pilotlight-controller
  namespace: pilotlight-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
  name: pilotlight-controller
  namespace: pilotlight-nodes
rules:
- apiGroups:
  - ""
  resources:
  - serviceaccounts
  verbs:
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ""
  resourceNames:
  - pilotlight-other-operator
  resources:
  - configmaps
  verbs:
  - get
  - create
  - patch
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - get
  - list
  - watch
  - create
  - delete
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - roles
  - rolebindings
  verbs:
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ""
  resourceNames:
  - pilotlight-secret-marks
  resources:
  - configmaps
  verbs:
  - list
  - watch
  - create
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
  name: pilotlight-controller
  namespace: pilotlight-nodes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pilotlight-controller
subjects:
- kind: ServiceAccount
  name: pilotlight-controller
  namespace: pilotlight-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
  name: pilotlight-controller
  namespace: pilotlight-system
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  - configmaps
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - pilotlight-controller
  resources:
  - leases
  verbs:
  - get
  - update
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - security.openshift.io
  resourceNames:
  - restricted-v2
  resources:
  - securitycontextconstraints
  verbs:
  - use
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
  name: pilotlight-controller
  namespace: pilotlight-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pilotlight-controller
subjects:
- kind: ServiceAccount
  name: pilotlight-controller
  namespace: pilotlight-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-config-reader
rules:
- apiGroups:
  - operator.openshift.io
  resources:
  - machineconfigurations
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-config-reader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pilotlight-config-reader
subjects:
- kind: ServiceAccount
  name: pilotlight-agent
  namespace: pilotlight-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-agent
rules:
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - machine-config-controller
  resources:
  - leases
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pilotlight-agent
subjects:
- kind: ServiceAccount
  name: pilotlight-agent
  namespace: pilotlight-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-agent
  namespace: default
rules:
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-agent
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pilotlight-agent
subjects:
- kind: ServiceAccount
  name: pilotlight-agent
  namespace: pilotlight-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-agent
  namespace: kube-node-lease
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-agent
  namespace: kube-node-lease
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pilotlight-agent
subjects:
- kind: ServiceAccount
  name: pilotlight-agent
  namespace: pilotlight-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-agent
  namespace: pilotlight-nodes
rules:
- apiGroups:
  - ""
  resources:
  - serviceaccounts/token
  verbs:
  - create
- apiGroups:
  - ""
  resourceNames:
  - pilotlight-other-operator
  resources:
  - configmaps
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-agent
  namespace: pilotlight-nodes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pilotlight-agent
subjects:
- kind: ServiceAccount
  name: pilotlight-agent
  namespace: pilotlight-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-agent
  namespace: pilotlight-system
rules:
- apiGroups:
  - security.openshift.io
  resourceNames:
  - privileged
  resources:
  - securitycontextconstraints
  verbs:
  - use
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-agent
  namespace: pilotlight-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pilotlight-agent
subjects:
- kind: ServiceAccount
  name: pilotlight-agent
  namespace: pilotlight-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
  name: pilotlight-bootstrappers
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:node-bootstrapper
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:bootstrappers:pilotlight
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: pilotlight
  name: pilotlight-server
  namespace: pilotlight-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: server
      app.kubernetes.io/name: pilotlight
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
    type: RollingUpdate
  template:
    metadata:
      labels:
        app.kubernetes.io/component: server
        app.kubernetes.io/name: pilotlight
    spec:
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - preference:
              matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
            weight: 50
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/component: server
                  app.kubernetes.io/name: pilotlight
              topologyKey: kubernetes.io/hostname
            weight: 100
      containers:
      - args:
        - serve
        env:
        - name: PILOTLIGHT_API
          value: openshift
        - name: PILOTLIGHT_SHARED_CA
          value: "true"
        - name: PILOTLIGHT_CERTS_DIR
          value: /run/pilotlight
        - name: PILOTLIGHT_LISTEN
          value: ":22623"
        - name: PILOTLIGHT_SAN
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: status.hostIP
        - name: PILOTLIGHT_FLEET_PAGE
          value: local
        - name: PILOTLIGHT_ADMIN_LISTEN
          value: ":22625"
        image: localhost/pilotlight:0.1.0
        livenessProbe:
          failureThreshold: 3
          httpGet:
            path: /livez
            port: 22625
          periodSeconds: 20
          timeoutSeconds: 5
        name: server
        ports:
        - containerPort: 22623
          hostPort: 22623
          name: https
          protocol: TCP
        - containerPort: 22625
          hostPort: 22625
          name: admin
          protocol: TCP
        readinessProbe:
          failureThreshold: 2
          httpGet:
            path: /readyz
            port: 22625
          periodSeconds: 5
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 10m
            memory: 32Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsNonRoot: true
          seccompProfile:
            type: RuntimeDefault
        startupProbe:
          failureThreshold: 300
          httpGet:
            path: /livez
            port: 22625
          periodSeconds: 2
          timeoutSeconds: 5
        volumeMounts:
        - mountPath: /run/pilotlight
          name: certs
      enableServiceLinks: false
      hostNetwork: true
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      serviceAccountName: pilotlight-server
      tolerations:
      - effect: NoSchedule
        key: node-role.kubernetes.io/control-plane
        operator: Exists
      - effect: NoSchedule
        key: node-role.kubernetes.io/master
        operator: Exists
      volumes:
      - emptyDir:
          medium: Memory
        name: certs
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: pilotlight
  name: pilotlight-server
  namespace: pilotlight-system
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: server
      app.kubernetes.io/name: pilotlight
  unhealthyPodEvictionPolicy: AlwaysAllow
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
  name: pilotlight-controller
  namespace: pilotlight-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: controller
      app.kubernetes.io/name: pilotlight
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
    type: RollingUpdate
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/name: pilotlight
    spec:
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - preference:
              matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
            weight: 50
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/component: controller
                  app.kubernetes.io/name: pilotlight
              topologyKey: kubernetes.io/hostname
            weight: 100
      containers:
      - args:
        - controller
        env:
        - name: PILOTLIGHT_API
          value: openshift
        - name: PILOTLIGHT_SHARED_CA
          value: "true"
        - name: PILOTLIGHT_CERTS_DIR
          value: /run/pilotlight
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: spec.nodeName
        - name: POD_NAME
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: metadata.name
        - name: PILOTLIGHT_WEBHOOK_LISTEN
          value: ":9443"
        - name: PILOTLIGHT_ADMIN_LISTEN
          value: ":22626"
        image: localhost/pilotlight:0.1.0
        livenessProbe:
          failureThreshold: 3
          httpGet:
            path: /livez
            port: 22626
          periodSeconds: 20
          timeoutSeconds: 5
        name: controller
        ports:
        - containerPort: 9443
          name: webhook
          protocol: TCP
        - containerPort: 22626
          name: admin
          protocol: TCP
        readinessProbe:
          failureThreshold: 2
          httpGet:
            path: /readyz
            port: 22626
          periodSeconds: 5
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 10m
            memory: 32Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsNonRoot: true
          seccompProfile:
            type: RuntimeDefault
        startupProbe:
          failureThreshold: 300
          httpGet:
            path: /livez
            port: 22626
          periodSeconds: 2
          timeoutSeconds: 5
        volumeMounts:
        - mountPath: /run/pilotlight
          name: certs
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      serviceAccountName: pilotlight-controller
      tolerations:
      - effect: NoSchedule
        key: node-role.kubernetes.io/control-plane
        operator: Exists
      - effect: NoSchedule
        key: node-role.kubernetes.io/master
        operator: Exists
      volumes:
      - emptyDir:
          medium: Memory
        name: certs
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/name: pilotlight
  name: pilotlight-agent
  namespace: pilotlight-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: agent
      app.kubernetes.io/name: pilotlight
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/name: pilotlight
    spec:
      containers:
      - args:
        - agent
        env:
        - name: PILOTLIGHT_API
          value: openshift
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: spec.nodeName
        - name: PILOTLIGHT_ROOT
          value: /host
        - name: PILOTLIGHT_ADMIN_LISTEN
          value: 127.0.0.1:22627
        image: localhost/pilotlight:0.1.0
        livenessProbe:
          failureThreshold: 3
          httpGet:
            host: "127.0.0.1"
            path: /livez
            port: 22627
          periodSeconds: 20
          timeoutSeconds: 5
        name: agent
        readinessProbe:
          failureThreshold: 2
          httpGet:
            host: "127.0.0.1"
            path: /readyz
            port: 22627
          periodSeconds: 5
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 10m
            memory: 32Mi
        securityContext:
          privileged: true
          readOnlyRootFilesystem: true
          runAsUser: 0
        startupProbe:
          failureThreshold: 300
          httpGet:
            host: "127.0.0.1"
            path: /livez
            port: 22627
          periodSeconds: 2
          timeoutSeconds: 5
        volumeMounts:
        - mountPath: /host
          mountPropagation: HostToContainer
          name: root
      enableServiceLinks: false
      hostNetwork: true
      hostPID: true
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      serviceAccountName: pilotlight-agent
      terminationGracePeriodSeconds: 600
      tolerations:
      - operator: Exists
      volumes:
      - hostPath:
          path: /
          type: Directory
        name: root
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
    type: RollingUpdate
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/component: webhook
    app.kubernetes.io/name: pilotlight
  name: pilotlight-webhook
  namespace: pilotlight-system
spec:
  ports:
  - name: https
    port: 443
    targetPort: 9443
  selector:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: pilotlight
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  labels:
    app.kubernetes.io/component: webhook
    app.kubernetes.io/name: pilotlight
  name: pilotlight-webhook
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: pilotlight-webhook
      namespace: pilotlight-system
      path: /validate
  failurePolicy: Ignore
  matchConditions:
  - expression: request.userInfo.username != 'system:serviceaccount:pilotlight-system:pilotlight-controller'
    name: is-not-the-controller
  name: manifests.pilotlight.dev
  rules:
  - apiGroups:
    - machineconfiguration.openshift.io
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    - DELETE
    resources:
    - machineconfigs
    scope: "*"
  - apiGroups:
    - machineconfiguration.openshift.io
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    - DELETE
    resources:
    - machineconfigpools
    scope: "*"
  - apiGroups:
    - machineconfiguration.openshift.io
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    - DELETE
    resources:
    - kubeletconfigs
    scope: "*"
  - apiGroups:
    - machineconfiguration.openshift.io
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    - DELETE
    resources:
    - containerruntimeconfigs
    scope: "*"
  - apiGroups:
    - pilotlight.dev
    apiVersions:
    - v1alpha1
    operations:
    - CREATE
    - UPDATE
    - DELETE
    resources:
    - poolpolicies
    scope: "*"
  - apiGroups:
    - pilotlight.dev
    apiVersions:
    - v1alpha1
    operations:
    - CREATE
    - UPDATE
    - DELETE
    resources:
    - hosts
    scope: "*"
  sideEffects: None
  timeoutSeconds: 5
