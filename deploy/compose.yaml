# A server, Prometheus and Grafana on one machine. docs/deployment.md lists the variables.
name: feedline

services:
  feedline:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    init: true
    restart: unless-stopped
    environment:
      FEEDLINE_TOKEN: ${FEEDLINE_TOKEN:?set it to a long random string}
      FEEDLINE_READ_TOKEN: ${FEEDLINE_READ_TOKEN:?set it to another long random string}
    ports:
      - ${LISTEN_ADDRESS:-127.0.0.1}:8470:8470
    volumes:
      - type: bind
        source: ${DATA_FOLDER:?set it to the folder that pipelines may read}
        target: /data
        read_only: true
      - state:/var/lib/feedline
    read_only: true
    tmpfs: [/tmp]
    shm_size: 2gb  # worker processes hand arrays over in shared memory
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    secrets: [feedline_read_token]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to the password of Grafana's admin}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports:
      - ${LISTEN_ADDRESS:-127.0.0.1}:3000:3000
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/var/lib/grafana/dashboards:ro
      - grafana:/var/lib/grafana

secrets:
  feedline_read_token:
    environment: FEEDLINE_READ_TOKEN

volumes:
  state:
  prometheus:
  grafana:
