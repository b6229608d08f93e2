# Built from deploy/Dockerfile. Give it by a digest, or by a tag that is never reused.
image: ""
imagePullSecrets: []

prefect:
  url: ""  # of an existing server, as in http://prefect-server.prefect:4200/api
  uiUrl: ""  # the address of its UI in a browser, for the links in alerts. Default: from `url`
  # An existing Secret, with PREFECT_API_AUTH_STRING or PREFECT_API_KEY if the server needs one,
  # and GAPMEND_WEBHOOK if a failed or stuck run is to be posted somewhere.
  secret: ""

s3:
  endpoint: ""  # for a server other than Amazon's
  secret: ""    # an existing Secret, with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY

# The account of the pods that read data: runs and Dask workers.
serviceAccount:
  provider: ""  # eks, gke or aks, for workload identity in place of s3.secret
  name: ""      # of an existing account. Without it, the chart creates RELEASE-run, with:
  annotations: {}
  labels: {}

# By name, each with a `cron`, perhaps a `timezone`, and as `job` the text of a job file.
jobs: {}

timeLimitHours: 12
waitLimitHours: 0.5  # A run that is Late or Pending for longer raises an alert, as does an outage.
keepFinishedSeconds: 300  # A killed run's Dask cluster goes with its Job, after this.
maxWorkers: 10

env: {}  # for runs and Dask workers, as in {AWS_DEFAULT_REGION: eu-west-1}. No secrets here.
placement:  # of every pod. It also takes tolerations, affinity and priorityClassName.
  nodeSelector: {kubernetes.io/arch: amd64}

# `scratch` caps /tmp. A run that reads a large layer itself keeps 8 to 24 bytes there for each cell.
resources:
  prefectWorker: {cpu: 500m, memory: 1Gi, scratch: 1Gi}
  monitor: {cpu: 250m, memory: 512Mi, scratch: 1Gi}
  run: {cpu: "2", memory: 4Gi, scratch: 10Gi}
  scheduler: {cpu: 500m, memory: 1Gi, scratch: 1Gi}
  worker: {cpu: "1", memory: 2Gi, scratch: 1Gi}

network:
  operatorNamespace: dask-operator  # The Dask operator asks each scheduler how far to scale.
  # Pods may connect out to DNS, to ports 443 and 6443, and to the ports of the two URLs above.
  morePorts: []  # such as a Service's target port, where it differs from the one in its URL
  # A network policy's peers, as in [{ipBlock: {cidr: 10.0.0.0/8}}]. They must take in Prefect, S3
  # and the Kubernetes API. Empty means anywhere.
  destinations: []
