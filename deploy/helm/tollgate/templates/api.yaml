{{- $api := list . "api" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-api
spec:
  replicas: {{ .Values.api.replicas }}
  selector:
    matchLabels:
      {{- include "tollgate.labels" $api | nindent 6 }}
  template:
    {{- include "tollgate.pod" $api | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    {{- include "tollgate.labels" $api | nindent 4 }}
  ports:
    - { name: http, port: 7070, targetPort: http }
    - { name: previews, port: 7080, targetPort: previews }
