global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: feedline
    authorization:
      credentials_file: /run/secrets/feedline_read_token
    # Each replica counts for itself, so scrape every address of the name, never a load balancer.
    dns_sd_configs:
      - names: [feedline]
        type: A
        port: 8470
