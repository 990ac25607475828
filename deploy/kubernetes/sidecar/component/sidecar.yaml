# Nothing here may keep the model from starting, make its pod unready, or have it evicted.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      labels:
        robust-agent/scrape-with: robust-agent
    spec:
      initContainers:
        # No probes: a startup probe would hold the model back, and the others would make the pod unready.
        - name: robust-agent
          image: robust-agent:0.1.0
          # A native sidecar: it stops after the model, and so takes in the collector's last records.
          restartPolicy: Always
          command: [supervise, --memory=$(MEMORY_LIMIT)]
          args: [robust-agent, run]
          env:
            - name: MEMORY_LIMIT
              valueFrom:
                resourceFieldRef: {resource: limits.memory}
            - name: ROBUST_AGENT_DATABASE
              valueFrom:
                secretKeyRef: {name: robust-agent, key: database, optional: true}
            - name: ROBUST_AGENT_TOKEN
              valueFrom:
                secretKeyRef: {name: robust-agent, key: token, optional: true}
          ports:
            - {name: robust-agent, containerPort: 24029}
          # Equal, so that the pod keeps its QoS class and the agent never uses more than it asked for.
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {cpu: 500m, memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: robust-agent-config, mountPath: /etc/robust-agent, readOnly: true}
            - {name: robust-agent-tmp, mountPath: /tmp}
      containers:
        - name: model
          env:
            - name: ROBUST_AGENT_SPOOL
              value: /var/spool/robust-agent
            - name: ROBUST_AGENT_TOKEN
              valueFrom:
                secretKeyRef: {name: robust-agent, key: token, optional: true}
          volumeMounts:
            - {name: robust-agent-spool, mountPath: /var/spool/robust-agent}
      # No sizeLimit, which is enforced by evicting the pod, and not in memory, which the model would pay for.
      # The collector bounds its own spool.
      volumes:
        - name: robust-agent-config
          configMap: {name: robust-agent, optional: true}
        - name: robust-agent-tmp
          emptyDir: {}
        - name: robust-agent-spool
          emptyDir: {}
