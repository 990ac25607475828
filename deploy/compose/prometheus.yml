global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [/etc/prometheus/rules.yml]
scrape_configs:
  - job_name: robust-agent
    authorization: {credentials_file: /run/secrets/robust-agent-token}
    static_configs:
      - targets: ["agent:24029"]
