apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: robust-agent
spec:
  selector:
    matchLabels:
      # The value is the Secret that holds the pod's token.
      robust-agent/scrape-with: robust-agent
  podMetricsEndpoints:
    - port: robust-agent
      interval: 30s
      authorization:
        credentials: {name: robust-agent, key: token}
      relabelings:
        # The rules make one alert of agents that differ in `instance` and `pod` alone.
        - {action: replace, targetLabel: job, replacement: robust-agent}
