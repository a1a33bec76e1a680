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
    # One target for each replica of the fleet profile. Without that profile the name has no address.
    dns_sd_configs:
      - { names: [replica], type: A, port: 8000, refresh_interval: 10s }
