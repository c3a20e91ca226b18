{{- $name := include "distlock.name" . }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge dict .Values.serviceMonitor.labels (include "distlock.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: distlock
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.interval }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
{{- $own := printf "namespace=%q" .Release.Namespace }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge dict .Values.prometheusRule.labels (include "distlock.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  groups:
    - name: distlock
      rules:
        - alert: DistlockNoLeader
          expr: absent(distlock_leader{ {{- $own -}} } == 1)
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: No distlock operator leads, so no lock is granted or renewed.
        - alert: DistlockLocksNotReady
          expr: max by (backend) (distlock_locks_not_ready{ {{- $own -}} }) > 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: Locks on {{ "{{ $labels.backend }}" }} are not Ready. `kubectl get dlock -A` says why.
        - alert: DistlockHoldsLost
          # A counter appears with its first loss, which increase() alone would miss.
          expr: >-
            sum by (backend, reason) (
              increase(distlock_losses_total{ {{- $own -}} }[10m]) > 0
              or (distlock_losses_total{ {{- $own -}} } unless distlock_losses_total{ {{- $own -}} } offset 10m)
            ) > 0
          labels:
            severity: warning
          annotations:
            summary: A holder on {{ "{{ $labels.backend }}" }} lost its lock ({{ "{{ $labels.reason }}" }}). See the lock's Events.
        - alert: DistlockStoreErrors
          expr: sum by (backend, reason) (rate(distlock_store_errors_total{ {{- $own -}} }[5m])) > 0
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: Calls to {{ "{{ $labels.backend }}" }} keep failing ({{ "{{ $labels.reason }}" }}).
{{- end }}
