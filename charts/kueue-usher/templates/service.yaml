apiVersion: v1
kind: Service
metadata:
  name: {{ include "usher.fullname" . }}
  {{- include "usher.metadata" . | nindent 2 }}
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
