apiVersion: apps/v1
kind: Deployment
metadata:
  name: robust-agent
spec:
  template:
    metadata:
      labels:
        robust-agent/scrape-with: robust-agent-kserve
    spec:
      containers:
        - name: robust-agent
          args: [run, --intake-only]
          env:
            - name: ROBUST_AGENT_TOKEN
              valueFrom:
                secretKeyRef: {name: robust-agent-kserve}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
