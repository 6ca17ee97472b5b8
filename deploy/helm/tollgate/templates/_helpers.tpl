{{/* The labels that select one role's pods. Takes (list $ ROLE). */}}
{{- define "tollgate.labels" -}}
app.kubernetes.io/name: tollgate
app.kubernetes.io/instance: {{ (first .).Release.Name }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* A TOML table, without its empty texts. Takes (list NAME VALUES). toToml would write each number as a float. */}}
{{- define "tollgate.table" }}
{{- $name := first . }}

[{{ $name }}]
{{- range $key, $value := last . }}
{{- if not (or (kindIs "map" $value) (kindIs "invalid" $value) (eq (toJson $value) `""`)) }}
{{ toJson $key }} = {{ toJson $value }}
{{- end }}
{{- end }}
{{- range $key, $value := last . }}
{{- if kindIs "map" $value }}
{{- include "tollgate.table" (list (printf "%s.%s" $name (toJson $key)) $value) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "tollgate.config" -}}
public_url = {{ required "set publicUrl to where people open the console" .Values.publicUrl | quote }}
{{ .Values.config }}
{{- range $name := list "storage" "previews" }}
{{- $table := get $.Values $name }}
{{- if $table.url }}
{{- include "tollgate.table" (list $name $table) }}
{{- end }}
{{- end }}
{{- range $name, $team := .Values.teams }}
{{- include "tollgate.table" (list (printf "teams.%s" (toJson $name)) (default dict $team)) }}
{{- end }}
{{- end }}

{{/* A pod of either role. Takes (list $ ROLE). */}}
{{- define "tollgate.pod" -}}
{{- $ := first . }}
{{- $role := last . }}
{{- $values := get $.Values $role -}}
metadata:
  labels:
    {{- include "tollgate.labels" . | nindent 4 }}
  annotations:
    checksum/config: {{ include "tollgate.config" $ | sha256sum }}
    {{- with $values.podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  automountServiceAccountToken: false
  # A Service named tollgate would otherwise set TOLLGATE_* variables.
  enableServiceLinks: false
  terminationGracePeriodSeconds: {{ $.Values.terminationGracePeriodSeconds }}
  imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
  {{- if eq $role "worker" }}
  hostUsers: false
  {{- with $values.serviceAccountName }}
  serviceAccountName: {{ . | quote }}
  {{- end }}
  {{- with $values.runtimeClassName }}
  runtimeClassName: {{ . | quote }}
  {{- end }}
  nodeSelector: {{ toJson $values.nodeSelector }}
  tolerations: {{ toJson $values.tolerations }}
  {{- end }}
  securityContext:
    runAsNonRoot: true
    fsGroup: 10001
    # Anything else would rewrite the modes of workspace files at every start.
    fsGroupChangePolicy: OnRootMismatch
  containers:
    - name: tollgate
      image: {{ required "set image to one built from the Dockerfile" $.Values.image | quote }}
      args: [serve, --role, {{ $role }}, --config, /etc/tollgate/tollgate.toml, --data-dir, /var/lib/tollgate/node]
      envFrom:
        - secretRef:
            name: {{ required "set existingSecret to a Secret with DATABASE_URL and TOLLGATE_CLUSTER_KEY" $.Values.existingSecret | quote }}
      env:
        - name: TOLLGATE_LOG_FORMAT
          value: json
        - name: TOLLGATE_PREVIEW_LISTEN
          value: 0.0.0.0:7080
        {{- if eq $role "worker" }}
        - name: POD_NAME
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
        - name: TOLLGATE_ADVERTISE
          value: http://$(POD_NAME).{{ $.Release.Name }}-worker.{{ $.Release.Namespace }}.svc:7070
        {{- end }}
        {{- range $name, $value := $.Values.env }}
        - name: {{ $name }}
          value: {{ $value | quote }}
        {{- end }}
      ports:
        - name: http
          containerPort: 7070
        - name: previews
          containerPort: 7080
      startupProbe:
        httpGet: { path: /healthz, port: http }
        periodSeconds: 2
        failureThreshold: 300
      livenessProbe:
        httpGet: { path: /healthz, port: http }
        timeoutSeconds: 10
      readinessProbe:
        httpGet: { path: /readyz, port: http }
        periodSeconds: 3
        timeoutSeconds: 3
      {{- if eq $role "api" }}
      # An API node stops accepting at SIGTERM, so the Service must first have time to stop sending it requests.
      lifecycle:
        preStop:
          sleep: { seconds: 5 }
      {{- end }}
      resources: {{ toJson $values.resources }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
        {{- if eq $role "worker" }}
        # The kernel lets a sandbox mount its own /proc only where the container's is not masked.
        procMount: Unmasked
        seccompProfile: {{ toJson $values.seccompProfile }}
        {{- with $values.appArmorProfile }}
        appArmorProfile: {{ toJson . }}
        {{- end }}
        {{- else }}
        seccompProfile: { type: RuntimeDefault }
        {{- end }}
      volumeMounts:
        - { name: config, mountPath: /etc/tollgate, readOnly: true }
        - { name: data, mountPath: /var/lib/tollgate }
        - { name: tmp, mountPath: /tmp }
  volumes:
    - name: config
      configMap:
        name: {{ $.Release.Name }}
    - { name: tmp, emptyDir: {} }
    {{- if eq $role "api" }}
    - { name: data, emptyDir: {} }
    {{- end }}
{{- end }}
