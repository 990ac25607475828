apiVersion: apps/v1
kind: Deployment
metadata:
  name: robust-agent
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels:
        robust-agent/scrape-with: robust-agent
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: robust-agent}
      containers:
        - name: robust-agent
          image: robust-agent:0.1.0
          args: [run]
          env:
            - name: ROBUST_AGENT_DATABASE
              valueFrom:
                secretKeyRef: {name: robust-agent, key: database}
            - name: ROBUST_AGENT_TOKEN
              valueFrom:
                secretKeyRef: {name: robust-agent, key: token}
          ports:
            - {name: robust-agent, containerPort: 24029}
          readinessProbe:
            httpGet: {path: /healthz, port: robust-agent}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: robust-agent}
            timeoutSeconds: 5
            failureThreshold: 12
          lifecycle:
            # Requests still come until the Service has dropped the pod, and KServe sends none twice.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/robust-agent, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: robust-agent}
        - name: tmp
          emptyDir: {}
