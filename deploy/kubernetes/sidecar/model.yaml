apiVersion: apps/v1
kind: Deployment
metadata:
  name: churn
  labels:
    robust-agent/sidecar: "true"
spec:
  replicas: 2
  # If the agent's image cannot be pulled, new pods wait and the old ones go on serving.
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: churn}
  template:
    metadata:
      labels: {app.kubernetes.io/name: churn}
    spec:
      automountServiceAccountToken: false
      # For the model, and after it the agent.
      terminationGracePeriodSeconds: 60
      containers:
        - name: model
          image: robust-agent-example:0.1.0
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
          resources:
            # The storage is for a full spool: a node short of disk first evicts pods that exceed their request.
            requests: {cpu: 100m, memory: 256Mi, ephemeral-storage: 1Gi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: Service
metadata:
  name: churn
spec:
  selector: {app.kubernetes.io/name: churn}
  ports:
    - {name: http, port: 8000, targetPort: http}
