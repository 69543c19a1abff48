# EC2: spot instances first, and dearer ones on demand while there is no spot capacity. See docs/clouds.md.

name: physics
state: sqlite:////var/lib/overlay/state.db

pool:
  collector: cm.example.org:9618
  token_file: overlay.token

drone:
  token_file: drone.token
  boot: 3m                         # from the launch to the first job; the walltime counts from the launch

sites:
  aws:
    backend: ec2
    ec2:
      region: eu-central-1
      credentials_file: aws-credentials  # like ~/.aws/credentials; leave out to use this machine's role
      tags: {project: physics}
    limits: {cores: 256}
    budget: {amount: 2000, per: month}
    options:
      image: ami-0123456789abcdef0       # with cloud-init and HTCondor, whose own service is disabled
      instance-type: m7i.2xlarge
      subnet: subnet-0123456789abcdef0
      security-groups: sg-0123456789abcdef0
    shapes:                              # prices are per core-hour; leave some memory to the system
      spot: {cores: 8, memory: 30GiB, walltime: 12h, price: 0.025, options: {spot: true, max-price: 0.3}}
      steady: {cores: 8, memory: 30GiB, walltime: 2d, price: 0.06}
