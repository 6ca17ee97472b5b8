apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  tollgate.toml: |
    {{- include "tollgate.config" . | nindent 4 }}
