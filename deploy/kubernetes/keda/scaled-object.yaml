apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: streamnb
spec:
  scaleTargetRef: {name: streamnb}
  minReplicaCount: 2
  maxReplicaCount: 6  # Workers beyond the number of partitions would be idle.
  triggers:
    - type: kafka
      metadata:
        # These must agree with streamnb.toml. KEDA connects from its own namespace.
        bootstrapServers: kafka.default.svc:9092
        consumerGroup: streamnb-default
        topic: streamnb.events
        offsetResetPolicy: earliest
        lagThreshold: "50000"  # For each worker.
