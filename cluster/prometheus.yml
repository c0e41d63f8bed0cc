# Scrape every node: a client's series come from the one that leads its scheduler.
#
#   quorun user create prometheus --role monitor > /etc/prometheus/quorun.token
#
# quorun-ca.pem holds the text of tls.ca from a profile.
rule_files: [quorun-alerts.yml] # A copy of grafana/alerts.yml
scrape_configs:
  - job_name: quorun
    scrape_interval: 15s
    scheme: https
    authorization:
      credentials_file: /etc/prometheus/quorun.token
    tls_config:
      ca_file: /etc/prometheus/quorun-ca.pem
      server_name: quorun
    static_configs:
      - targets:
          - batch1.example.org:7401
          - batch2.example.org:7401
          - batch3.example.org:7401
