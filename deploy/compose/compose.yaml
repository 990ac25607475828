# ./make-secrets && docker compose up --build --detach
name: robust-agent

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}

services:
  # It depends on nothing: while the agent is away, its records wait in the spool.
  model:
    <<: *service
    build: {context: ../.., dockerfile: deploy/Dockerfile, target: example}
    read_only: true
    environment:
      ROBUST_AGENT_URL: http://agent:24029
      ROBUST_AGENT_TOKEN: ${ROBUST_AGENT_TOKEN:?run ./make-secrets first}
    volumes: ["spool:/var/spool/robust-agent"]
    ports: ["127.0.0.1:8000:8000"]

  agent:
    <<: *service
    build: {context: ../.., dockerfile: deploy/Dockerfile, target: agent}
    read_only: true
    tmpfs: [/tmp]
    environment:
      ROBUST_AGENT_TOKEN: ${ROBUST_AGENT_TOKEN:?run ./make-secrets first}
      ROBUST_AGENT_DATABASE: postgresql://robust@postgres:5432/robust
      # Apart from the URL, in which some characters would need escaping.
      PGPASSWORD: ${POSTGRES_PASSWORD:?run ./make-secrets first}
    volumes: ["../example:/etc/robust-agent:ro"]
    ports: ["127.0.0.1:24029:24029"]
    networks: [default, database]
    mem_limit: 2g
    stop_grace_period: 30s
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    <<: *service
    image: postgres:17
    user: postgres
    environment:
      POSTGRES_USER: robust
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run ./make-secrets first}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [database]
    shm_size: 256m
    healthcheck:
      # Over TCP: the server that sets up a new database answers on the socket alone, and then stops.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=robust]
      interval: 5s
      start_period: 60s

  # Not read_only: Compose copies a secret from the environment into the container.
  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    secrets: [robust-agent-token]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/rules.yml:/etc/prometheus/rules.yml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    <<: *service
    image: grafana/grafana:12.3.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run ./make-secrets first}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/robust-agent.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/robust-agent.yaml:ro
      - ../../dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

secrets:
  robust-agent-token: {environment: ROBUST_AGENT_TOKEN}

networks:
  database: {internal: true}

volumes:
  spool:
  postgres:
  prometheus:
  grafana:
