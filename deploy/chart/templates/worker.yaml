{{- define "gapmend.prefect" -}}
- {name: PREFECT_API_URL, value: {{ .Values.prefect.url | quote }}}
{{- with $secret := .Values.prefect.secret }}
{{- range list "API_AUTH_STRING" "API_KEY" }}
- {name: PREFECT_{{ . }}, valueFrom: {secretKeyRef: {name: {{ quote $secret }}, key: PREFECT_{{ . }}, optional: true}}}
# Without these two, the worker would write the value into each Job.
- {name: PREFECT_INTEGRATIONS_KUBERNETES_WORKER_{{ . }}_SECRET_NAME, value: {{ quote $secret }}}
- {name: PREFECT_INTEGRATIONS_KUBERNETES_WORKER_{{ . }}_SECRET_KEY, value: PREFECT_{{ . }}}
{{- end }}
{{- end }}
{{- end }}
{{- define "gapmend.alerts" -}}
{{ include "gapmend.prefect" . }}
{{- with .Values.prefect.uiUrl }}
- {name: PREFECT_UI_URL, value: {{ quote . }}}
{{- end }}
{{- with .Values.prefect.secret }}
- {name: GAPMEND_WEBHOOK, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: GAPMEND_WEBHOOK, optional: true}}}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name | quote }}
  labels: { {{- include "gapmend.labels" . -}} }
spec:
  replicas: 1
  selector:
    matchLabels: &labels { {{- include "gapmend.labels" . }}, gapmend/component: prefect-worker}
  template:
    metadata:
      labels: *labels
      annotations:
        kubectl.kubernetes.io/default-container: prefect-worker
        gapmend/config: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum | quote }}
    spec:
      serviceAccountName: {{ .Release.Name }}-prefect-worker
      {{- include "gapmend.pod" (list . "prefectWorker" (printf "configMap: {name: %q}" .Release.Name)) | nindent 6 }}
      initContainers:
        - name: register
          {{- include "gapmend.container" (list . "prefectWorker") | nindent 10 }}
          args: [python, -m, gapmend.pipelines.register, /var/run/gapmend]
          env:
            {{- include "gapmend.alerts" . | nindent 12 }}
      containers:
        - name: prefect-worker
          {{- include "gapmend.container" (list . "prefectWorker") | nindent 10 }}
          args: [prefect, worker, start, --pool, {{ include "gapmend.pool" . | quote }}, --type, kubernetes, --install-policy, never, --with-healthcheck]
          env:
            {{- include "gapmend.prefect" . | nindent 12 }}
            - {name: PREFECT_WORKER_WEBSERVER_HOST, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: PREFECT_WORKER_WEBSERVER_PORT, value: "8080"}
            - {name: PREFECT_INTEGRATIONS_KUBERNETES_OBSERVER_NAMESPACES, value: {{ .Release.Namespace | quote }}}
            - {name: PREFECT_INTEGRATIONS_KUBERNETES_OBSERVER_ADDITIONAL_LABEL_FILTERS, value: "gapmend/release={{ .Release.Name }}"}
          startupProbe: {httpGet: {path: /health, port: 8080}, periodSeconds: 2, failureThreshold: 90}
          livenessProbe: {httpGet: {path: /health, port: 8080}, periodSeconds: 30, timeoutSeconds: 10}
          readinessProbe: {httpGet: {path: /health, port: 8080}, periodSeconds: 10, timeoutSeconds: 10}
        # A container of its own, since the worker is restarted during a long outage of the server.
        - name: monitor
          {{- include "gapmend.container" (list . "monitor") | nindent 10 }}
          args: [python, -m, gapmend.pipelines.register, /var/run/gapmend, --monitor]
          env:
            {{- include "gapmend.alerts" . | nindent 12 }}
          {{- $probe := "exec: {command: [sh, -c, 'find /tmp/gapmend-monitor -mmin -10 | grep -q .']}, timeoutSeconds: 10" }}
          startupProbe: { {{- $probe }}, periodSeconds: 5, failureThreshold: 60}
          livenessProbe: { {{- $probe }}, periodSeconds: 60}
