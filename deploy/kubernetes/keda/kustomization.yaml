# Scales on consumer lag. Needs KEDA in the cluster.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [scaled-object.yaml]
patches:
  # Or each apply would undo the scaling.
  - target: {kind: Deployment, name: streamnb}
    patch: |
      - {op: remove, path: /spec/replicas}
