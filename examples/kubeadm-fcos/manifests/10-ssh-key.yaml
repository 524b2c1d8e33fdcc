# Lets you log in as the user core.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 10-ssh-key
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.2.0
    passwd:
      users:
        - name: core
          sshAuthorizedKeys:
            # Put your own public key in place of this placeholder, and remove the `#` before it.
            # - ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAICrpk95Rt7sMZpHDcuGUmtqDFlZbKVmlsq+d5qRzqgpZ you@example.com
