apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, disruption-budget.yaml]
# The map's name carries a hash of the config, so a change to it restarts the workers.
configMapGenerator:
  - name: streamnb
    files: [streamnb.toml]
