apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: streamnb
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: streamnb}
  podMetricsEndpoints:
    - {port: metrics, interval: 15s}
