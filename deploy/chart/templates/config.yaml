{{- $jobs := dict }}
{{- range $name, $job := .Values.jobs }}
{{- $_ := set $jobs $name (dict "cron" $job.cron "timezone" (default "UTC" $job.timezone)) }}
{{- end }}
{{- $env := dict "PREFECT_FLOWS_HEARTBEAT_FREQUENCY" "30" "PREFECT_FLOW_RUN_EXECUTE_SIGTERM_BEHAVIOR" "crash" }}
{{- $run := dict "namespace" .Release.Namespace "env" $env "job_manifest" (include "gapmend.run" . | fromYaml) }}
{{- $template := dict "job_configuration" $run "variables" (dict "type" "object" "properties" dict) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | quote }}
  labels: { {{- include "gapmend.labels" . -}} }
data:
  release.json: {{ dict "pool" (include "gapmend.pool" .) "hours" .Values.timeLimitHours "wait_hours" .Values.waitLimitHours "jobs" $jobs "template" $template | toJson | quote }}
  cluster.json: {{ (include "gapmend.cluster" . | fromYaml).items | toJson | quote }}
  {{- range $name, $job := .Values.jobs }}
  {{ $name }}.toml: {{ $job.job | quote }}
  {{- end }}
