# Adds the agent to each Deployment that is labelled for it, and whose server's container is named `model`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: sidecar.yaml
    target: {kind: Deployment, labelSelector: robust-agent/sidecar=true}
