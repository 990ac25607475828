apiVersion: 1
providers:
  - name: robust-agent
    folder: robust-agent
    type: file
    options: {path: /etc/grafana/dashboards}
