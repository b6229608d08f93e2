{{/* The Job that Prefect's worker creates for each run. */}}
{{- define "gapmend.run" -}}
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ .Release.Namespace | quote }}
  labels: { {{- include "gapmend.labels" . -}} }
spec:
  backoffLimit: 0
  # A run ends itself at its time limit. This ends one that hangs, or that never starts.
  activeDeadlineSeconds: {{ addf (mulf .Values.timeLimitHours 3600) (mulf .Values.waitLimitHours 3600) | int }}
  ttlSecondsAfterFinished: {{ int .Values.keepFinishedSeconds }}
  template:
    metadata:
      labels: { {{- include "gapmend.dataLabels" . -}} }
    spec:
      parallelism: 1  # Prefect insists on these two, and Kubernetes ignores them.
      completions: 1
      restartPolicy: Never
      serviceAccountName: {{ include "gapmend.dataAccount" . }}
      {{- include "gapmend.pod" (list . "run" (printf "configMap: {name: %q}" .Release.Name)) | nindent 6 }}
      containers:
        # No probe: it is never restarted, and Prefect monitors its heartbeats.
        - name: prefect-job
          {{- include "gapmend.container" (list . "run") | nindent 10 }}
          args: [prefect, flow-run, execute]
          env:
            - {name: GAPMEND_DASK_MANIFESTS, value: /var/run/gapmend/cluster.json}
            {{- range $name, $label := dict "NAME" "job-name" "UID" "controller-uid" }}
            - name: GAPMEND_JOB_{{ $name }}
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/{{ $label }}']"}}
            {{- end }}
            {{- include "gapmend.s3" . | nindent 12 }}
{{- end }}
