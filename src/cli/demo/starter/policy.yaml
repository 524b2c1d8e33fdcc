# The settings of the pool `worker`. A pool is a group of machines with the same configs.
apiVersion: pilotlight.dev/v1alpha1
kind: PoolPolicy
metadata:
  name: worker
spec:
  # Each machine runs an agent, which follows the server.
  agent: Converge
  # What it takes to make a change work.
  disruption:
    - {unit: hello.service, action: Restart}
