{{- range $account := list "prefect-worker" "run" }}
{{- $name := printf "%s-%s" $.Release.Name $account }}
{{- $options := eq $account "run" | ternary $.Values.serviceAccount dict }}
{{- if not $options.name }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{ merge (dict "gapmend/release" $.Release.Name) (default dict $options.labels) | toJson }}
  annotations: {{ default dict $options.annotations | toJson }}
{{- else if or $options.annotations $options.labels }}
{{- fail "serviceAccount.annotations and labels do not apply to the existing serviceAccount.name" }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $name }}, labels: { {{- include "gapmend.labels" $ -}} }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ default $name $options.name | quote }}, namespace: {{ $.Release.Namespace | quote }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}, labels: { {{- include "gapmend.labels" $ -}} }}
rules:
  {{- if eq $account "run" }}
  - {apiGroups: [kubernetes.dask.org], resources: [daskclusters], verbs: [create, delete]}
  - {apiGroups: [kubernetes.dask.org], resources: [daskautoscalers], verbs: [create]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  {{- else }}
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, watch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- end }}
{{- end }}
