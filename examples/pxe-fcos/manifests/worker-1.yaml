# A machine with a static address and another disk than its pool's.
apiVersion: pilotlight.dev/v1alpha1
kind: Host
metadata:
  name: worker-1
spec:
  pool: worker
  match:
    mac: ["52:54:00:aa:bb:01"]
  boot:
    installDisk: /dev/nvme0n1
    # Ignition needs the address before the file below exists.
    args: ["ip=192.168.1.21::192.168.1.1:255.255.255.0:worker-1:eno1:none", nameserver=192.168.1.1]
  config:
    ignition:
      version: 3.2.0
    storage:
      files:
        - path: /etc/NetworkManager/system-connections/eno1.nmconnection
          mode: 0600
          contents:
            source: data:,%5Bconnection%5D%0Aid=eno1%0Atype=ethernet%0Ainterface-name=eno1%0A%5Bipv4%5D%0Amethod=manual%0Aaddress1=192.168.1.21/24,192.168.1.1%0Adns=192.168.1.1%0A
