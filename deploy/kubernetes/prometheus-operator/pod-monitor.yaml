apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: streamnb
spec:
  selector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [streamnb, streamnb-server]}
  podMetricsEndpoints:
    - {port: metrics, interval: 15s}
    - {port: http, interval: 15s}
