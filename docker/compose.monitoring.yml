# Adds Prometheus, on port 9090, and Grafana, on port 3000, where anyone on this machine may look.
#
#   docker compose --file compose.yml --file compose.monitoring.yml up --detach
services:
  # Gives Prometheus a monitor's token and the cluster's certificate authority.
  enrol:
    image: ${QUORUN_IMAGE:-quorun}
    hostname: enrol
    restart: on-failure
    healthcheck: { disable: true }
    depends_on: [q1, q2, q3]
    environment:
      QUORUN_NAME: q1
      QUORUN_NODES: q1=q1:7400,q2=q2:7400,q3=q3:7400
      QUORUN_PEER_SECRET: ${QUORUN_SECRET}
      QUORUN_PROFILE: /tmp/admin.toml
    volumes: [credentials:/shared]
    entrypoint: [sh, -ec]
    command:
      - |
        quorun node profile > /tmp/admin.toml
        sed -n '/BEGIN CERT/,/END CERT/p' /tmp/admin.toml > /shared/ca.pem
        test -s /shared/token || quorun user create prometheus --role monitor > /shared/token
  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    restart: unless-stopped
    depends_on:
      enrol: { condition: service_completed_successfully }
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../grafana/alerts.yml:/etc/prometheus/alerts.yml:ro
      - credentials:/shared:ro
      - prometheus:/prometheus
  grafana:
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.0}
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/var/lib/grafana/dashboards:ro

volumes:
  credentials:
  prometheus:
