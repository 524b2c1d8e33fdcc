# Each value but the last is the flag of `pilotlight install` with the same name.
# The namespace is the release's.

# The API dialect of your manifests: openshift or lite.
api: openshift

# The image that you have built and pushed, as REGISTRY/NAME:TAG.
# If this is empty, the pods start only on nodes where localhost/pilotlight:VERSION is loaded.
image: ""

# The URL at which machines reach the server. The server's certificate names it, and each pool gets user data.
url: ""

# How machines reach the server: host (port 22623 of its nodes), nodeport (their port 32623) or lb (a LoadBalancer Service).
expose: host

# Also serve plain HTTP on the next port, and boot files from /var/lib/pilotlight-assets on the server's nodes.
netboot: false

# Also install Machine, MachineSet, MachineHealthCheck and the kinds for Cluster API.
machines: false

# Set this to false if you create the release's namespace yourself. Then give that namespace the label
# pod-security.kubernetes.io/enforce=privileged.
manageNamespace: true
