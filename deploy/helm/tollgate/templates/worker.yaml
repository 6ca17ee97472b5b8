{{- $worker := list . "worker" -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-worker
spec:
  serviceName: {{ .Release.Name }}-worker
  replicas: {{ .Values.worker.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "tollgate.labels" $worker | nindent 6 }}
  template:
    {{- include "tollgate.pod" $worker | nindent 4 }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.worker.storageClassName }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.worker.storage }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-worker
spec:
  clusterIP: None
  # A draining worker is not ready, and still has to be reached for its running calls.
  publishNotReadyAddresses: true
  selector:
    {{- include "tollgate.labels" $worker | nindent 4 }}
  ports:
    - { name: http, port: 7070, targetPort: http }
