{{/* What the pods have in common. */}}

{{- define "gapmend.labels" -}}
gapmend/release: {{ .Release.Name | quote }}
{{- end }}

{{/* Of the pods that read data: runs and Dask workers. */}}
{{- define "gapmend.dataLabels" -}}
{{ include "gapmend.labels" . }}
{{- if eq .Values.serviceAccount.provider "aks" }}, azure.workload.identity/use: "true"{{ end }}
{{- end }}

{{- define "gapmend.dataAccount" -}}
{{ .Values.serviceAccount.name | default (printf "%s-run" .Release.Name) | quote }}
{{- end }}

{{/* Prefect reserves the work pool names that start with "prefect". */}}
{{- define "gapmend.pool" -}}
{{ if hasPrefix "prefect" .Release.Namespace }}gapmend-{{ end }}{{ .Release.Namespace }}-{{ .Release.Name }}
{{- end }}

{{/* Takes the root, a key of `resources`, and a volume for /var/run/gapmend. */}}
{{- define "gapmend.pod" -}}
{{- $root := index . 0 -}}
enableServiceLinks: false
{{- range $key, $value := $root.Values.placement }}
{{ $key }}: {{ toJson $value }}
{{- end }}
imagePullSecrets: {{ toJson $root.Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
volumes:
  - name: scratch
    emptyDir: {sizeLimit: {{ (get $root.Values.resources (index . 1)).scratch | quote }}}
  - name: given
    {{ index . 2 }}
{{- end }}

{{/* Takes the root, and a key of `resources`. */}}
{{- define "gapmend.container" -}}
{{- $root := index . 0 -}}
{{- $size := get $root.Values.resources (index . 1) -}}
image: {{ $root.Values.image | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources:
  {{- range list "requests" "limits" }}
  {{ . }}: {{ dict "cpu" (toString $size.cpu) "memory" $size.memory "ephemeral-storage" $size.scratch | toJson }}
  {{- end }}
volumeMounts:
  - {name: scratch, mountPath: /tmp}
  - {name: given, mountPath: /var/run/gapmend, readOnly: true}
{{- end }}

{{- define "gapmend.podIP" -}}
{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
{{- end }}

{{/* Entries of `env`. */}}
{{- define "gapmend.s3" -}}
{{- if .Values.s3.secret }}
{{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
- {name: {{ . }}, valueFrom: {secretKeyRef: {name: {{ $.Values.s3.secret | quote }}, key: {{ . }}}}}
{{- end }}
{{- else if not .Values.serviceAccount.provider }}
{{- fail "set s3.secret, or serviceAccount.provider for workload identity" }}
{{- end }}
- {name: AWS_EC2_METADATA_DISABLED, value: "true"}
{{- with .Values.s3.endpoint }}
- {name: AWS_ENDPOINT_URL, value: {{ quote . }}}
{{- end }}
{{- range $name, $value := .Values.env }}
- {name: {{ quote $name }}, value: {{ quote $value }}}
{{- end }}
{{- end }}
