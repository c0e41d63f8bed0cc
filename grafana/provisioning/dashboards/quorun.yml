apiVersion: 1
providers:
  - name: quorun
    folder: quorun
    type: file
    options:
      path: /var/lib/grafana/dashboards
