# Scrapes a daemon on its default address. docs/http.md lists the metrics, and grafana.json draws them.
scrape_configs:
  - job_name: updater
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:7480"]
    # If [access] has tokens, give Prometheus one with the role read:
    # authorization:
    #   credentials_file: /etc/prometheus/updater.token
