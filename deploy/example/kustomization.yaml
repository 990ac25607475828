apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: robust-agent
    files: [robust-agent.yaml, reference.csv]
