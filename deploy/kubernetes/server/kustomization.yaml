# `streamnb serve`, with the workers' config. It needs a token in the secret `streamnb`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [deployment.yaml, service.yaml]
