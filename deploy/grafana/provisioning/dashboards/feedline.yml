apiVersion: 1
providers:
  - name: Feedline
    folder: Feedline
    type: file
    options:
      path: /var/lib/grafana/dashboards
