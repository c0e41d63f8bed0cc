rule_files: [alerts.yml]
scrape_configs:
  - job_name: quorun
    scrape_interval: 15s
    scheme: https
    authorization: { credentials_file: /shared/token }
    tls_config: { ca_file: /shared/ca.pem }
    static_configs:
      - targets: [q1:7401, q2:7401, q3:7401]
