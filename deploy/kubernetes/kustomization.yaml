# Workers and servers only: Kafka and Redis are yours. See docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [base]
# Drop the server if you need no HTTP, and either of the others if the cluster lacks its operator.
components: [server, keda, prometheus-operator]
images:
  # No image is published. Build deploy/Dockerfile, push it, and name it here.
  - {name: streamnb, newName: registry.example.com/streamnb, newTag: 0.1.0}
