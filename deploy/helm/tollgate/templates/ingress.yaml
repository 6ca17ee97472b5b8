{{- if .Values.ingress.enabled }}
{{- $routes := list (dict "url" .Values.publicUrl "port" "http" "secret" .Values.ingress.tlsSecret) }}
{{- with .Values.previews.url }}
{{- $routes = append $routes (dict "url" . "port" "previews" "secret" $.Values.ingress.previewsTlsSecret) }}
{{- end }}
{{- range $routes }}
{{- $_ := set . "host" ((urlParse .url).host | splitList ":" | first) }}
{{- end -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ .Release.Name }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  tls:
    {{- range $routes }}
    {{- if .secret }}
    - { hosts: [{{ .host | quote }}], secretName: {{ .secret | quote }} }
    {{- end }}
    {{- end }}
  rules:
    {{- range $routes }}
    - host: {{ .host | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: { name: {{ $.Release.Name }}, port: { name: {{ .port }} } }
    {{- end }}
{{- end }}
