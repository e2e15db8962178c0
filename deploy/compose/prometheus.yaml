# A shared proxy, and a Prometheus that scrapes it and evaluates its alerts. See docs/containers.md.
#
#   containers/gateway/build.sh
#   OUTLATCH_ALLOW='@pypi;api.example.com' docker compose -f deploy/compose/prometheus.yaml up --detach
#
# The proxy is at 127.0.0.1:48080 and Prometheus at http://127.0.0.1:9090.

services:
  gateway:
    image: ${OUTLATCH_IMAGE:-outlatch}
    # Connections to a published port come from this network's own range.
    command: [serve, --listen, "0.0.0.0:48080", --allow-from, "${OUTLATCH_SUBNET:-10.213.254.0/24}"]
    environment:
      - OUTLATCH_TARGETS
      - OUTLATCH_ALLOW
      - OUTLATCH_DENY
    ports:
      - 127.0.0.1:48080:48080
      - 127.0.0.1:9090:9090
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    read_only: true
    tmpfs: [/tmp]
    volumes:
      - records:/var/lib/outlatch
    stop_grace_period: 30s
    restart: unless-stopped

  # In the gateway's namespace, so that the metrics port stays on loopback.
  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus}
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    network_mode: service:gateway
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - metrics:/prometheus
    restart: unless-stopped

networks:
  default:
    ipam:
      config:
        - subnet: ${OUTLATCH_SUBNET:-10.213.254.0/24}

volumes:
  records:
  metrics:
