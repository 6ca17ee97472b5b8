{{- range $role := list "api" "worker" }}
---
# Draining machines takes away one node of each role at a time.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "tollgate.labels" (list $ $role) | nindent 6 }}
{{- end }}
