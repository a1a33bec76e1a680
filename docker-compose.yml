# `docker compose up` starts Redis, trains a first model if there is none, serves on 127.0.0.1:8000, and
# folds the events into the history every minute.
# Profiles: retrain, monitoring and fleet. docs/operating.md describes them.
name: clickprior

x-clickprior: &clickprior
  environment: &environment
    CLICKPRIOR_REDIS_URL: redis://redis:6379
    CLICKPRIOR_API_KEY: ${CLICKPRIOR_API_KEY:-}
    CLICKPRIOR_SCORING_KEY: ${CLICKPRIOR_SCORING_KEY:-}
  volumes:
    - model_store:/srv/model_store
    - data:/srv/data
    - ${CLICKPRIOR_LOGS:-./examples}:/logs:ro

x-serving: &serving
  <<: *clickprior
  build: { context: ., target: serving }
  # No key is needed because the port is published on the host's loopback only. A key that is set is enforced.
  command: [serve, --host, 0.0.0.0, --no-api-key]
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    redis: { condition: service_healthy }
    trainer: { condition: service_completed_successfully }

services:
  redis:
    image: redis:8
    # `backfill` restores the last second's writes after a crash. With `noeviction`, no count is dropped to make room.
    command: [redis-server, --appendonly, "yes", --appendfsync, everysec, --maxmemory-policy, noeviction, --save, ""]
    volumes: [redis:/data]
    restart: unless-stopped
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep PONG]
      interval: 2s
      retries: 150

  trainer:
    <<: *clickprior
    build: { context: ., target: training }
    command: [prepare]
    environment:
      <<: *environment
      CLICKPRIOR_CONFIG: ${CLICKPRIOR_CONFIG:-}
    depends_on:
      redis: { condition: service_healthy }

  service:
    <<: *serving
    ports: ["127.0.0.1:8000:8000"]

  backfill:
    <<: *serving
    command: [backfill, --every, 1m]
    healthcheck: { disable: true } # the image's own asks for the service's port
    init: true

  retrain:
    <<: *serving
    profiles: [retrain]
    build: { context: ., target: training }
    command: [retrain, --every, 1h]
    init: true

  replica:
    <<: *serving
    profiles: [fleet]
    deploy: { replicas: 2 }

  proxy:
    profiles: [fleet]
    image: nginx:1.28-alpine
    volumes: [./deploy/fleet/nginx.conf:/etc/nginx/conf.d/default.conf:ro]
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      replica: { condition: service_healthy }

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    volumes: [./deploy/monitoring:/etc/prometheus:ro]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboard.json
    volumes:
      - ./deploy/monitoring/datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./deploy/monitoring/dashboard.json:/etc/grafana/dashboard.json:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  redis:
  model_store:
  data:
