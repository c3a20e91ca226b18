apiVersion: batch/v1
kind: Job
metadata:
  # A new name for each revision. If an earlier upgrade timed out, its migration is then waited for, not deleted.
  name: {{ .Release.Name }}-migrate-{{ .Release.Revision }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 86400
  template:
    spec:
      serviceAccountName: {{ .Release.Name }}-schema
      restartPolicy: Never
      volumes:
        - name: tools
          emptyDir: {}
      initContainers:
        - name: install
          image: {{ .Values.distlockImage }}
          args: [install, /tools]
          volumeMounts: [{name: tools, mountPath: /tools}]
      containers:
        - name: migrate
          image: {{ .Values.image }}
          command: [/tools/distlock, run, {{ .Release.Name }}-schema, --once, {{ quote .Values.schemaVersion }}, --]
          args: [echo, migrated to, {{ quote .Values.schemaVersion }}]
          volumeMounts: [{name: tools, mountPath: /tools, readOnly: true}]
