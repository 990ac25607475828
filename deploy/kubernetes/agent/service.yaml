apiVersion: v1
kind: Service
metadata:
  name: robust-agent
spec:
  ports:
    - {name: http, port: 24029, targetPort: robust-agent}
