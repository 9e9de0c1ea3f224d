global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: kvfence
    authorization: { credentials_file: /run/secrets/admin_key }
    static_configs:
      - targets: ["gateway:8081"]
