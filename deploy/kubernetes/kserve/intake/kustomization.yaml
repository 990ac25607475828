# KServe writes its logger's URL, password included, into pod specs and logs. So these agents have a token
# that opens no others, and only predictors and Prometheus can reach them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../agent, ../../monitoring/scrape, network-policy.yaml]
nameSuffix: -kserve
labels:
  - pairs: {app.kubernetes.io/component: kserve-intake}
    includeSelectors: true
patches:
  - path: deployment.yaml
  - target: {kind: PodMonitor}
    patch: |
      - {op: replace, path: /spec/selector/matchLabels/robust-agent~1scrape-with, value: robust-agent-kserve}
      - {op: replace, path: /spec/podMetricsEndpoints/0/authorization/credentials/name, value: robust-agent-kserve}
