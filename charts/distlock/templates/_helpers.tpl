{{/* Short enough to take a suffix. */}}
{{- define "distlock.name" -}}
{{- ternary .Release.Name (printf "%s-distlock" .Release.Name) (contains "distlock" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{/* For objects outside the release's namespace, where releases of one name could meet. */}}
{{- define "distlock.qualifiedName" -}}
{{ .Release.Namespace }}:{{ include "distlock.name" . }}
{{- end }}

{{- define "distlock.labels" -}}
app.kubernetes.io/name: distlock
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "distlock.selector" -}}
app.kubernetes.io/name: distlock
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: operator
{{- end }}

{{- define "distlock.image" -}}
{{- $repository := required "set image.repository: no image is published, so build the Dockerfile and push it where your nodes can pull it" .Values.image.repository -}}
{{- if .Values.image.digest -}}
{{ $repository }}@{{ .Values.image.digest }}
{{- else -}}
{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}
{{- end }}

{{/* What the operator's pods and the uninstall Job's have in common. With the next, it meets `restricted`. */}}
{{- define "distlock.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
{{- range $field, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
{{- if $value }}
{{ toYaml (dict $field $value) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "distlock.container" -}}
image: {{ include "distlock.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- with .Values.resources }}
resources: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
