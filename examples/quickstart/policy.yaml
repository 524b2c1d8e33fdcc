# Lets anyone who reaches the server read this example's config, so that a plain `curl` works.
# Remove this file before you add a secret: without it, the pool needs a token.
apiVersion: pilotlight.dev/v1alpha1
kind: PoolPolicy
metadata:
  name: worker
spec:
  access: Open
