{{- with .Values.monitoring.tokenSecret }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $.Release.Name }}
  labels: {{ toJson $.Values.monitoring.labels }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tollgate
      app.kubernetes.io/instance: {{ $.Release.Name }}
  podMetricsEndpoints:
    - port: http
      authorization:
        credentials: { name: {{ . | quote }}, key: token }
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  {{- required "the chart's alerts.yml is missing" (.Files.Get "alerts.yml") | nindent 2 }}
{{- end }}
