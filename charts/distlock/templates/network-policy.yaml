{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "distlock.name" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "distlock.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "distlock.selector" $ | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- with .metricsFrom }}
  ingress:
    - from: {{- toYaml . | nindent 8 }}
      ports:
        - port: http
  {{- end }}
  egress: {{- .egress | default (list dict) | toYaml | nindent 4 }}
{{- end }}
{{- end }}
