apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: robust-agent
spec:
  maxUnavailable: 1
  # A broken monitor does not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: robust-agent}
