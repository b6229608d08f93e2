{{/* What a run creates, after filling in the @BLANKS@. The first owns the others. */}}
{{- define "gapmend.cluster" -}}
{{- $tls := "--protocol, tls, --tls-ca-file, /var/run/gapmend/certificate, --tls-cert, /var/run/gapmend/certificate, --tls-key, /var/run/gapmend/key" -}}
{{- $keys := "secret: {secretName: \"@CLUSTER@\", defaultMode: 288}" -}}
items:
  - apiVersion: kubernetes.dask.org/v1
    kind: DaskCluster
    metadata: &metadata
      name: "@CLUSTER@"
      namespace: {{ .Release.Namespace | quote }}
      labels: { {{- include "gapmend.labels" . -}} }
    spec:
      scheduler:
        spec:
          automountServiceAccountToken: false
          {{- include "gapmend.pod" (list . "scheduler" $keys) | nindent 10 }}
          containers:
            - name: scheduler
              {{- include "gapmend.container" (list . "scheduler") | nindent 14 }}
              args: [dask, scheduler, --host, $(POD_IP), --no-dashboard, --dashboard-address, "$(POD_IP):8787", {{ $tls }}]
              env:
                - {{ include "gapmend.podIP" . }}
                # The operator scales through these, which cannot run code.
                - name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES
                  value: '["distributed.http.scheduler.api", "distributed.http.health"]'
              ports: [{name: http, containerPort: 8787, protocol: TCP}]
              readinessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 2}
              startupProbe: {httpGet: {path: /health, port: http}, periodSeconds: 2, failureThreshold: 90}
              livenessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 30, timeoutSeconds: 20}
        service:
          type: ClusterIP
          selector: {dask.org/cluster-name: "@CLUSTER@", dask.org/component: scheduler}
          ports:
            - {name: tcp-comm, port: 8786, protocol: TCP}
            - {name: http-dashboard, port: 8787, protocol: TCP}
      worker:
        replicas: 1
        metadata: {labels: { {{- include "gapmend.dataLabels" . -}} }}
        spec:
          serviceAccountName: {{ include "gapmend.dataAccount" . }}
          automountServiceAccountToken: false
          {{- include "gapmend.pod" (list . "worker" $keys) | nindent 10 }}
          containers:
            - name: worker
              {{- include "gapmend.container" (list . "worker") | nindent 14 }}
              args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, $(MEMORY), --host, $(POD_IP), --no-dashboard, --dashboard-address, "$(POD_IP):8787", {{ $tls }}]
              env:
                - {{ include "gapmend.podIP" . }}
                - {name: MEMORY, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
                - {name: DASK_SCHEDULER_ADDRESS, value: "tls://@CLUSTER@-scheduler.{{ .Release.Namespace }}.svc:8786"}
                {{- include "gapmend.s3" . | nindent 16 }}
              ports: [{name: http, containerPort: 8787, protocol: TCP}]
              # TCP, since a busy worker may not answer HTTP. The scheduler drops one that hangs.
              readinessProbe: {tcpSocket: {port: http}, periodSeconds: 10}
              startupProbe: {tcpSocket: {port: http}, periodSeconds: 5, failureThreshold: 180}
              livenessProbe: {tcpSocket: {port: http}, periodSeconds: 30, failureThreshold: 6}
  - apiVersion: v1
    kind: Secret
    metadata: *metadata
    stringData: {certificate: "@CERTIFICATE@", key: "@KEY@"}
  - apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    metadata: *metadata
    spec:
      podSelector: &own {matchLabels: {dask.org/cluster-name: "@CLUSTER@"}}
      policyTypes: [Ingress]
      ingress:
        - from:
            - podSelector: *own
            - podSelector: {matchLabels: {batch.kubernetes.io/controller-uid: "@JOB@"}}
        - from:
            - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ .Values.network.operatorNamespace | quote }}}}
              podSelector: {matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}}
          ports: [{port: 8787}]
  - apiVersion: kubernetes.dask.org/v1
    kind: DaskAutoscaler
    metadata: *metadata
    spec: {cluster: "@CLUSTER@", minimum: 1, maximum: {{ int .Values.maxWorkers }}}
{{- end }}
