# A pod for each drone. kubernetes/rights.yaml makes the namespace and the account. See docs/clouds.md.

name: physics
state: sqlite:////var/lib/overlay/state.db

pool:
  collector: cm.example.org:9618
  token_file: overlay.token

drone:
  token_file: drone.token

sites:
  cluster:
    backend: kubernetes
    kubernetes:
      namespace: drones
      kubeconfig: kubeconfig       # leave out if overlay itself runs in a pod of this cluster
      claims: {cvmfs: /cvmfs}      # persistent volume claims, mounted read-only
    limits: {cores: 128, pending: 10}
    options:
      image: example.org/physics/htcondor-worker:1
      priority-class: low          # so that the cluster's own work can pre-empt drones
    shapes:
      small: {cores: 4, memory: 8GiB, disk: 40GiB, walltime: 12h}
      gpu: {cores: 8, memory: 32GiB, gpus: 1, walltime: 12h, options: {tolerations: nvidia.com/gpu}}
