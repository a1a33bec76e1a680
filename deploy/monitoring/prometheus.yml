global:
  scrape_interval: 10s
  evaluation_interval: 10s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: clickprior
    # If the service has keys, give Prometheus the scoring key:
    # authorization: { credentials_file: /etc/prometheus/scoring-key }
    static_configs:
      - targets: ["service:8000"]
