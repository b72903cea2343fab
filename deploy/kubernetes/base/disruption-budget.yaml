apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamnb
spec:
  maxUnavailable: 1
  # In an outage of Kafka or Redis no worker is ready, which must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: streamnb}
