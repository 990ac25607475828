apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: robust-agent
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: robust-agent}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: robust-agent
      from:
        - podSelector:
            matchExpressions:
              - {key: serving.kserve.io/inferenceservice, operator: Exists}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
