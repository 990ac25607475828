# The agent as a service. shared/ and kserve/ give it its configuration.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, disruption-budget.yaml]
labels:
  - pairs:
      app.kubernetes.io/name: robust-agent
      app.kubernetes.io/component: agent
    includeSelectors: true
