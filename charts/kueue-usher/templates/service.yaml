{{ include "usher.object" (list . "v1" "Service" (include "usher.fullname" .)) }}
spec:
  selector:
    {{- include "usher.selectorLabels" . | nindent 4 }}
  ports:
    - name: webhook
      port: {{ int .Values.webhook.port }}
      targetPort: webhook
      appProtocol: https
    - name: metrics
      port: {{ int .Values.metrics.port }}
      targetPort: metrics
      appProtocol: http
