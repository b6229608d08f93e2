{{- $ports := list 443 6443 }}
{{- range .Values.network.morePorts }}{{ $ports = append $ports (int .) }}{{ end }}
{{- range compact (list .Values.prefect.url .Values.s3.endpoint) }}
{{- $url := urlParse . }}
{{- $port := regexFind ":[0-9]+$" $url.host | trimPrefix ":" | default (eq $url.scheme "https" | ternary "443" "80") }}
{{- $ports = append $ports (atoi $port) }}
{{- end }}
# Nothing may connect to the release's pods. Each run adds a policy that opens its cluster to itself.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name | quote }}
  labels: { {{- include "gapmend.labels" . -}} }
spec:
  podSelector: &own {matchLabels: { {{- include "gapmend.labels" . -}} }}
  policyTypes: [Ingress, Egress]
  egress:
    - to: [podSelector: *own]
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- if eq .Values.serviceAccount.provider "eks" }}
    - to: [ipBlock: {cidr: 169.254.170.23/32}]  # the EKS Pod Identity Agent
      ports: [{port: 80, protocol: TCP}]
    {{- else if eq .Values.serviceAccount.provider "gke" }}
    - to: [ipBlock: {cidr: 169.254.169.254/32}]  # the GKE metadata server, with Dataplane V2
      ports: [{port: 80, protocol: TCP}]
    - to: [ipBlock: {cidr: 169.254.169.252/32}]  # and without it
      ports: [{port: 988, protocol: TCP}]
    {{- end }}
    - to: {{ toJson .Values.network.destinations }}
      ports:
        {{- range uniq $ports }}
        - {port: {{ . }}, protocol: TCP}
        {{- end }}
