# A scan container whose only link leads to the gateway. It may have root,
# NET_ADMIN and NET_RAW: the rules are in another namespace. See docs/containers.md.
#
#   containers/gateway/build.sh
#   export COMPOSE_FILE=deploy/compose/scan.yaml SCAN_IMAGE=my-tools OUTLATCH_TARGETS=staging.example.com
#   docker compose up --detach
#   docker compose exec scan nmap staging.example.com
#   docker compose exec gateway outlatch report

services:
  gateway:
    image: ${OUTLATCH_IMAGE:-outlatch}
    command: [container, gateway, --name, scan]
    environment:
      - OUTLATCH_TARGETS
      - OUTLATCH_ALLOW
      - OUTLATCH_DENY
    # An engine gives capabilities to root only. The gateway becomes the owner
    # of its data at once, and keeps NET_ADMIN alone.
    user: "0"
    cap_drop: [ALL]
    cap_add: [NET_ADMIN, SETUID, SETGID, DAC_OVERRIDE]
    security_opt: ["no-new-privileges:true"]
    read_only: true
    tmpfs: [/tmp]
    # On a kernel without IPv6, remove the ipv6 lines here and below.
    sysctls:
      net.ipv4.ip_forward: 1
      net.ipv6.conf.all.forwarding: 1
      net.ipv6.conf.default.disable_ipv6: 0
      net.ipv6.conf.default.accept_dad: 0
    volumes:
      - records:/var/lib/outlatch
      - socket:/run/outlatch
    stop_grace_period: 30s
    restart: unless-stopped

  # Holds the scan's network namespace, and gets it a link whenever the gateway is enforcing.
  link:
    image: ${OUTLATCH_IMAGE:-outlatch}
    command: [container, link, --trust-dir, /etc/outlatch]
    hostname: scan
    network_mode: none
    user: "0"
    cap_drop: [ALL]
    cap_add: [NET_ADMIN]
    security_opt: ["no-new-privileges:true"]
    sysctls:
      net.ipv6.conf.all.disable_ipv6: 0
      net.ipv6.conf.default.disable_ipv6: 0
      net.ipv6.conf.default.accept_dad: 0
    volumes:
      - socket:/run/outlatch
      - trust:/etc/outlatch
    depends_on: [gateway]
    healthcheck:
      test: [CMD, outlatch, container, link, --check]
      interval: 2s
      retries: 30

  scan:
    image: ${SCAN_IMAGE:?name the image that holds your tools}
    command: [tail, -f, /dev/null]
    init: true
    network_mode: service:link
    cap_add: [NET_ADMIN, NET_RAW]
    # /etc/outlatch/env.sh has these, the variables of other clients, and the placeholders of secrets.
    environment:
      SSL_CERT_FILE: /etc/outlatch/bundle.crt
      CURL_CA_BUNDLE: /etc/outlatch/bundle.crt
      GIT_SSL_CAINFO: /etc/outlatch/bundle.crt
      REQUESTS_CA_BUNDLE: /etc/outlatch/bundle.crt
      NODE_EXTRA_CA_CERTS: /etc/outlatch/ca.crt
    volumes:
      - trust:/etc/outlatch:ro
    depends_on:
      link:
        condition: service_healthy

volumes:
  records:
  socket:
  trust:
