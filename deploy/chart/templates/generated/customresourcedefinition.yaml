{{- /* deploy/update generates this file from `pilotlight install`. */}}
{{- if eq .Values.api "openshift" }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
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
{{- end }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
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
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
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
{{- if eq .Values.api "openshift" }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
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
{{- end }}
{{- if eq .Values.api "openshift" }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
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
{{- end }}
{{- if eq .Values.api "lite" }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: machineconfigpools.mco.in-cloud.io
spec:
  group: mco.in-cloud.io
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
    - jsonPath: .status.targetRevision
      name: Target
      type: string
    - jsonPath: .status.currentRevision
      name: Current
      type: string
    - jsonPath: .status.readyMachineCount
      name: Ready
      type: integer
    - jsonPath: .status.updatedMachineCount
      name: Updated
      type: integer
    - jsonPath: .status.degradedMachineCount
      name: Degraded
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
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
              machineConfigSelector:
                description: Selects the MachineConfigs to merge. If unset, all are selected.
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
              nodeSelector:
                description: Selects the pool's nodes. If unset, all are selected.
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
              paused:
                default: false
                description: While true, no node starts an update.
                type: boolean
              reboot:
                properties:
                  minIntervalSeconds:
                    description: The minimum time between reboots. Default 1800.
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  strategy:
                    description: Default Never.
                    enum:
                    - Never
                    - IfRequired
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are minIntervalSeconds, strategy
                  rule: "size(dyn(self)) <= (has(dyn(self).minIntervalSeconds) ? 1 : 0) + (has(dyn(self).strategy) ? 1 : 0)"
              revisionHistory:
                properties:
                  limit:
                    description: How many old revisions to keep. Default 5.
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are limit
                  rule: "size(dyn(self)) <= (has(dyn(self).limit) ? 1 : 0)"
              rollout:
                properties:
                  applyTimeoutSeconds:
                    description: How long a node may take to apply a config before it counts as degraded. Default 600.
                    maximum: 3600
                    minimum: 60
                    type: integer
                  debounceSeconds:
                    description: How long to wait after an edit before rendering. Default 30.
                    maximum: 3600
                    minimum: 0
                    type: integer
                  drainRetrySeconds:
                    description: How long to wait before retrying a refused eviction. The default is a twelfth of the drain timeout, and at least 30.
                    maximum: 1800
                    minimum: 10
                    type: integer
                  drainTimeoutSeconds:
                    description: How long a drain may take before it is reported as stuck. Default 3600.
                    maximum: 86400
                    minimum: 60
                    type: integer
                  maxUnavailable:
                    description: How many nodes may be unavailable at once, as a number or a percentage. Default 1.
                    x-kubernetes-int-or-string: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are applyTimeoutSeconds, debounceSeconds, drainRetrySeconds, drainTimeoutSeconds, maxUnavailable
                  rule: "size(dyn(self)) <= (has(dyn(self).applyTimeoutSeconds) ? 1 : 0) + (has(dyn(self).debounceSeconds) ? 1 : 0) + (has(dyn(self).drainRetrySeconds) ? 1 : 0) + (has(dyn(self).drainTimeoutSeconds) ? 1 : 0) + (has(dyn(self).maxUnavailable) ? 1 : 0)"
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: unknown field; the fields here are machineConfigSelector, nodeSelector, paused, reboot, revisionHistory, rollout
              rule: "size(dyn(self)) <= (has(dyn(self).machineConfigSelector) ? 1 : 0) + (has(dyn(self).nodeSelector) ? 1 : 0) + (has(dyn(self).paused) ? 1 : 0) + (has(dyn(self).reboot) ? 1 : 0) + (has(dyn(self).revisionHistory) ? 1 : 0) + (has(dyn(self).rollout) ? 1 : 0)"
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
              cordonedMachineCount:
                format: int64
                type: integer
              currentRevision:
                type: string
              degradedMachineCount:
                format: int64
                type: integer
              drainingMachineCount:
                format: int64
                type: integer
              lastSuccessfulRevision:
                type: string
              machineCount:
                format: int64
                type: integer
              observedGeneration:
                format: int64
                type: integer
              pendingRebootCount:
                format: int64
                type: integer
              readyMachineCount:
                format: int64
                type: integer
              targetRevision:
                type: string
              unavailableMachineCount:
                format: int64
                type: integer
              updatedMachineCount:
                format: int64
                type: integer
              updatingMachineCount:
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
{{- end }}
{{- if eq .Values.api "openshift" }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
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
{{- end }}
{{- if eq .Values.api "lite" }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: machineconfigs.mco.in-cloud.io
spec:
  group: mco.in-cloud.io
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
    - jsonPath: .spec.priority
      name: Priority
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Files and units for the machines in the pools that select it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              files:
                items:
                  properties:
                    content:
                      description: The file's content. Required unless `state` is `absent`.
                      maxLength: 1048576
                      type: string
                    mode:
                      default: 420
                      description: "Permission bits, in decimal: 420 is 0644."
                      maximum: 4095
                      minimum: 0
                      type: integer
                    owner:
                      default: root:root
                      pattern: ^[a-zA-Z0-9_-]+:[a-zA-Z0-9_-]+$
                      type: string
                    path:
                      pattern: ^/
                      type: string
                    state:
                      default: present
                      enum:
                      - present
                      - absent
                      type: string
                  required:
                  - path
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                  - message: unknown field; the fields here are content, mode, owner, path, state
                    rule: "size(dyn(self)) <= (has(dyn(self).content) ? 1 : 0) + (has(dyn(self).mode) ? 1 : 0) + (has(dyn(self).owner) ? 1 : 0) + (has(dyn(self).path) ? 1 : 0) + (has(dyn(self).state) ? 1 : 0)"
                maxItems: 100000
                type: array
              priority:
                default: 50
                description: Where configs overlap, the one with the higher priority wins.
                maximum: 99999
                minimum: 0
                type: integer
              reboot:
                description: Whether a change to this config's entries needs a reboot.
                properties:
                  reason:
                    type: string
                  required:
                    default: false
                    type: boolean
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are reason, required
                  rule: "size(dyn(self)) <= (has(dyn(self).reason) ? 1 : 0) + (has(dyn(self).required) ? 1 : 0)"
              systemd:
                properties:
                  units:
                    items:
                      properties:
                        enabled:
                          description: Whether the unit starts at boot. If unset, this is not changed.
                          type: boolean
                        mask:
                          default: false
                          type: boolean
                        name:
                          pattern: ^[a-zA-Z0-9@._-]+\.(service|socket|timer|mount|target)$
                          type: string
                        state:
                          enum:
                          - started
                          - stopped
                          - restarted
                          - reloaded
                          type: string
                      required:
                      - name
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: unknown field; the fields here are enabled, mask, name, state
                        rule: "size(dyn(self)) <= (has(dyn(self).enabled) ? 1 : 0) + (has(dyn(self).mask) ? 1 : 0) + (has(dyn(self).name) ? 1 : 0) + (has(dyn(self).state) ? 1 : 0)"
                    maxItems: 100000
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are units
                  rule: "size(dyn(self)) <= (has(dyn(self).units) ? 1 : 0)"
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: unknown field; the fields here are files, priority, reboot, systemd
              rule: "size(dyn(self)) <= (has(dyn(self).files) ? 1 : 0) + (has(dyn(self).priority) ? 1 : 0) + (has(dyn(self).reboot) ? 1 : 0) + (has(dyn(self).systemd) ? 1 : 0)"
        type: object
        x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-validations:
        - message: unknown field; the fields here are apiVersion, kind, metadata, spec
          rule: "size(dyn(self)) <= (has(dyn(self).apiVersion) ? 1 : 0) + (has(dyn(self).kind) ? 1 : 0) + (has(dyn(self).metadata) ? 1 : 0) + (has(dyn(self).spec) ? 1 : 0)"
    served: true
    storage: true
{{- end }}
{{- if .Values.machines }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: machinehealthchecks.machine.openshift.io
spec:
  group: machine.openshift.io
  names:
    kind: MachineHealthCheck
    listKind: MachineHealthCheckList
    plural: machinehealthchecks
    shortNames:
    - mhc
    - mhcs
    singular: machinehealthcheck
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.maxUnhealthy
      name: MaxUnhealthy
      type: string
    - jsonPath: .status.expectedMachines
      name: ExpectedMachines
      type: integer
    - jsonPath: .status.currentHealthy
      name: CurrentHealthy
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: Repairs or replaces the Machines whose Nodes are unhealthy.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              maxUnhealthy:
                default: 100%
                x-kubernetes-int-or-string: true
              nodeStartupTimeout:
                default: 10m
                description: Counts from the claim of a Host. `0` turns it off.
                type: string
              remediationTemplate:
                properties:
                  apiVersion:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                  uid:
                    type: string
                type: object
              selector:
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
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              unhealthyConditions:
                items:
                  properties:
                    status:
                      type: string
                    timeout:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    severity:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              currentHealthy:
                format: int64
                type: integer
              expectedMachines:
                format: int64
                type: integer
              remediationsAllowed:
                format: int64
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
{{- end }}
{{- if .Values.machines }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: machines.machine.openshift.io
spec:
  group: machine.openshift.io
  names:
    kind: Machine
    listKind: MachineList
    plural: machines
    singular: machine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.labels['machine\.openshift\.io/instance-type']
      name: Type
      type: string
    - jsonPath: .metadata.labels['machine\.openshift\.io/region']
      name: Region
      type: string
    - jsonPath: .metadata.labels['machine\.openshift\.io/zone']
      name: Zone
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.nodeRef.name
      name: Node
      priority: 1
      type: string
    - jsonPath: .spec.providerID
      name: ProviderID
      priority: 1
      type: string
    - jsonPath: .metadata.annotations['machine\.openshift\.io/instance-state']
      name: State
      priority: 1
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: Asks for one node. On bare metal it claims a Host, and installs it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              lifecycleHooks:
                description: A deletion waits before the drain, or before the power-off, while any is listed.
                properties:
                  preDrain:
                    items:
                      properties:
                        name:
                          type: string
                        owner:
                          type: string
                      required:
                      - name
                      - owner
                      type: object
                    type: array
                  preTerminate:
                    items:
                      properties:
                        name:
                          type: string
                        owner:
                          type: string
                      required:
                      - name
                      - owner
                      type: object
                    type: array
                type: object
              metadata:
                description: The labels and annotations of the Machine's Node.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    type: object
                  generateName:
                    type: string
                  labels:
                    additionalProperties:
                      type: string
                    type: object
                  name:
                    type: string
                  namespace:
                    type: string
                type: object
              providerID:
                type: string
              providerSpec:
                properties:
                  value:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              taints:
                items:
                  properties:
                    effect:
                      type: string
                    key:
                      type: string
                    timeAdded:
                      type: string
                    value:
                      type: string
                  required:
                  - key
                  - effect
                  type: object
                type: array
            type: object
          status:
            properties:
              addresses:
                items:
                  properties:
                    address:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    severity:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              errorMessage:
                type: string
              errorReason:
                type: string
              lastOperation:
                properties:
                  description:
                    type: string
                  lastUpdated:
                    type: string
                  state:
                    type: string
                  type:
                    type: string
                type: object
              lastUpdated:
                type: string
              nodeRef:
                properties:
                  apiVersion:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                  uid:
                    type: string
                type: object
              phase:
                type: string
              providerStatus:
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
{{- end }}
{{- if .Values.machines }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: machinesets.machine.openshift.io
spec:
  group: machine.openshift.io
  names:
    kind: MachineSet
    listKind: MachineSetList
    plural: machinesets
    singular: machineset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.replicas
      name: Desired
      type: integer
    - jsonPath: .status.replicas
      name: Current
      type: integer
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .status.availableReplicas
      name: Available
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: Keeps a number of Machines.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              deletePolicy:
                enum:
                - Random
                - Newest
                - Oldest
                type: string
              minReadySeconds:
                maximum: 2147483647
                minimum: 0
                type: integer
              replicas:
                default: 1
                maximum: 2147483647
                minimum: 0
                type: integer
              selector:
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
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              template:
                properties:
                  metadata:
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      generateName:
                        type: string
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                      name:
                        type: string
                      namespace:
                        type: string
                    type: object
                  spec:
                    properties:
                      lifecycleHooks:
                        description: A deletion waits before the drain, or before the power-off, while any is listed.
                        properties:
                          preDrain:
                            items:
                              properties:
                                name:
                                  type: string
                                owner:
                                  type: string
                              required:
                              - name
                              - owner
                              type: object
                            type: array
                          preTerminate:
                            items:
                              properties:
                                name:
                                  type: string
                                owner:
                                  type: string
                              required:
                              - name
                              - owner
                              type: object
                            type: array
                        type: object
                      metadata:
                        description: The labels and annotations of the Machine's Node.
                        properties:
                          annotations:
                            additionalProperties:
                              type: string
                            type: object
                          generateName:
                            type: string
                          labels:
                            additionalProperties:
                              type: string
                            type: object
                          name:
                            type: string
                          namespace:
                            type: string
                        type: object
                      providerID:
                        type: string
                      providerSpec:
                        properties:
                          value:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                      taints:
                        items:
                          properties:
                            effect:
                              type: string
                            key:
                              type: string
                            timeAdded:
                              type: string
                            value:
                              type: string
                          required:
                          - key
                          - effect
                          type: object
                        type: array
                    type: object
                type: object
            type: object
          status:
            properties:
              availableReplicas:
                format: int64
                type: integer
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    severity:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              errorMessage:
                type: string
              errorReason:
                type: string
              fullyLabeledReplicas:
                format: int64
                type: integer
              labelSelector:
                type: string
              observedGeneration:
                format: int64
                type: integer
              readyReplicas:
                format: int64
                type: integer
              replicas:
                format: int64
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.labelSelector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
{{- end }}
{{- if .Values.machines }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    cluster.x-k8s.io/v1beta1: v1alpha1
    cluster.x-k8s.io/v1beta2: v1alpha1
  name: pilotlightclusters.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: PilotlightCluster
    listKind: PilotlightClusterList
    plural: pilotlightclusters
    singular: pilotlightcluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.controlPlaneEndpoint.host
      name: Endpoint
      type: string
    - jsonPath: .status.initialization.provisioned
      name: Provisioned
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Cluster's infrastructure. As its controlPlaneRef too, it stands in for a control plane that Cluster API has not made.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              controlPlaneEndpoint:
                properties:
                  host:
                    type: string
                  port:
                    maximum: 65535
                    minimum: 1
                    type: integer
                required:
                - host
                - port
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are host, port
                  rule: "size(dyn(self)) <= (has(dyn(self).host) ? 1 : 0) + (has(dyn(self).port) ? 1 : 0)"
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: unknown field; the fields here are controlPlaneEndpoint
              rule: "size(dyn(self)) <= (has(dyn(self).controlPlaneEndpoint) ? 1 : 0)"
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    severity:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              externalManagedControlPlane:
                type: boolean
              initialization:
                properties:
                  controlPlaneInitialized:
                    type: boolean
                  provisioned:
                    type: boolean
                type: object
              initialized:
                type: boolean
              ready:
                type: boolean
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
{{- end }}
{{- if .Values.machines }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    cluster.x-k8s.io/v1beta1: v1alpha1
    cluster.x-k8s.io/v1beta2: v1alpha1
  name: pilotlightmachines.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: PilotlightMachine
    listKind: PilotlightMachineList
    plural: pilotlightmachines
    singular: pilotlightmachine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.pool
      name: Pool
      type: string
    - jsonPath: .metadata.annotations['pilotlight\.dev/host']
      name: Host
      type: string
    - jsonPath: .status.initialization.provisioned
      name: Provisioned
      type: boolean
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Claims and installs a Host for a Machine of Cluster API.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              hostSelector:
                description: Only a Host with these labels is claimed.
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
              pool:
                default: worker
                description: Only a Host of this pool is claimed.
                type: string
              providerID:
                description: Is set once the Host has booted.
                type: string
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: unknown field; the fields here are hostSelector, pool, providerID
              rule: "size(dyn(self)) <= (has(dyn(self).hostSelector) ? 1 : 0) + (has(dyn(self).pool) ? 1 : 0) + (has(dyn(self).providerID) ? 1 : 0)"
          status:
            properties:
              addresses:
                items:
                  properties:
                    address:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    severity:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              failureDomain:
                type: string
              failureMessage:
                type: string
              failureReason:
                type: string
              initialization:
                properties:
                  provisioned:
                    type: boolean
                type: object
              ready:
                type: boolean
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
{{- end }}
{{- if .Values.machines }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    cluster.x-k8s.io/v1beta1: v1alpha1
    cluster.x-k8s.io/v1beta2: v1alpha1
  name: pilotlightmachinetemplates.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: PilotlightMachineTemplate
    listKind: PilotlightMachineTemplateList
    plural: pilotlightmachinetemplates
    singular: pilotlightmachinetemplate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.template.spec.pool
      name: Pool
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Says which Hosts the Machines of a MachineDeployment may claim.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              template:
                properties:
                  metadata:
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      generateName:
                        type: string
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                      name:
                        type: string
                      namespace:
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: unknown field; the fields here are annotations, generateName, labels, name, namespace
                      rule: "size(dyn(self)) <= (has(dyn(self).annotations) ? 1 : 0) + (has(dyn(self).generateName) ? 1 : 0) + (has(dyn(self).labels) ? 1 : 0) + (has(dyn(self).name) ? 1 : 0) + (has(dyn(self).__namespace__) ? 1 : 0)"
                  spec:
                    properties:
                      hostSelector:
                        description: Only a Host with these labels is claimed.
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
                      pool:
                        default: worker
                        description: Only a Host of this pool is claimed.
                        type: string
                      providerID:
                        description: Is set once the Host has booted.
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: unknown field; the fields here are hostSelector, pool, providerID
                      rule: "size(dyn(self)) <= (has(dyn(self).hostSelector) ? 1 : 0) + (has(dyn(self).pool) ? 1 : 0) + (has(dyn(self).providerID) ? 1 : 0)"
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: unknown field; the fields here are metadata, spec
                  rule: "size(dyn(self)) <= (has(dyn(self).metadata) ? 1 : 0) + (has(dyn(self).spec) ? 1 : 0)"
            required:
            - template
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: unknown field; the fields here are template
              rule: "size(dyn(self)) <= (has(dyn(self).template) ? 1 : 0)"
          status:
            properties:
              capacity:
                additionalProperties:
                  type: string
                type: object
              nodeInfo:
                properties:
                  architecture:
                    type: string
                  operatingSystem:
                    type: string
                type: object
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
{{- end }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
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
{{- if eq .Values.api "lite" }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: renderedmachineconfigs.mco.in-cloud.io
spec:
  group: mco.in-cloud.io
  names:
    kind: RenderedMachineConfig
    listKind: RenderedMachineConfigList
    plural: renderedmachineconfigs
    shortNames:
    - rmc
    singular: renderedmachineconfig
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.poolName
      name: Pool
      type: string
    - jsonPath: .spec.revision
      name: Revision
      type: string
    - jsonPath: .spec.config.reboot.required
      name: Reboot
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The merged configs of a pool. The controller creates it.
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
                properties:
                  files:
                    items:
                      properties:
                        content:
                          description: The file's content. Required unless `state` is `absent`.
                          maxLength: 1048576
                          type: string
                        mode:
                          default: 420
                          description: "Permission bits, in decimal: 420 is 0644."
                          maximum: 4095
                          minimum: 0
                          type: integer
                        owner:
                          default: root:root
                          pattern: ^[a-zA-Z0-9_-]+:[a-zA-Z0-9_-]+$
                          type: string
                        path:
                          pattern: ^/
                          type: string
                        state:
                          default: present
                          enum:
                          - present
                          - absent
                          type: string
                      required:
                      - path
                      type: object
                    type: array
                  reboot:
                    properties:
                      reason:
                        type: string
                      required:
                        default: false
                        type: boolean
                    type: object
                  systemd:
                    properties:
                      units:
                        items:
                          properties:
                            enabled:
                              description: Whether the unit starts at boot. If unset, this is not changed.
                              type: boolean
                            mask:
                              default: false
                              type: boolean
                            name:
                              pattern: ^[a-zA-Z0-9@._-]+\.(service|socket|timer|mount|target)$
                              type: string
                            state:
                              enum:
                              - started
                              - stopped
                              - restarted
                              - reloaded
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                    type: object
                type: object
              configHash:
                type: string
              poolName:
                type: string
              reboot:
                description: Where MCO Lite's Go implementation keeps the reboot flag. Only `required` is read.
                properties:
                  minIntervalSeconds:
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  required:
                    type: boolean
                  strategy:
                    description: Default Never.
                    enum:
                    - Never
                    - IfRequired
                    type: string
                type: object
              rebootRequirements:
                description: For each path and unit, whether a change to it needs a reboot.
                properties:
                  files:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  units:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              revision:
                description: The first ten digits of the hash.
                type: string
              sources:
                items:
                  properties:
                    name:
                      type: string
                    priority:
                      format: int64
                      type: integer
                  required:
                  - name
                  type: object
                type: array
            type: object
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
    served: true
    storage: true
    subresources:
      status: {}
{{- end }}
