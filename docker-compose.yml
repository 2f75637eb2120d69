# The example shop, one container to a service. See docs/deployment.md.
#
#   docker compose up --build --wait --scale payments=2
#
# The default passwords are for a trial on one machine. Ports are published on loopback only.
name: sagaflow-shop

x-environment: &environment
  SAGAFLOW_BROKER_URL: amqp://sagaflow:${RABBITMQ_PASSWORD:-sagaflow}@rabbitmq:5672/
  SAGAFLOW_DATABASE_URL: postgresql://sagaflow:${POSTGRES_PASSWORD:-sagaflow}@postgres:5432/sagaflow

# No container name and no published port, so that any of these can be scaled.
x-process: &process
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 40s # Running work has 25 s, and closing may take 10 s more.
  environment: *environment
  depends_on:
    rabbitmq: { condition: service_healthy }
    postgres: { condition: service_healthy }
  healthcheck: &healthcheck
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9100/readyz', timeout=3)"]
    interval: 5s
    timeout: 5s
    retries: 3
    start_period: 60s

services:
  rabbitmq:
    image: rabbitmq:4.2
    hostname: rabbitmq # Its data is filed under its host name.
    restart: unless-stopped
    stop_grace_period: 40s
    environment:
      RABBITMQ_DEFAULT_USER: sagaflow
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:-sagaflow}
    ports: ["127.0.0.1:5672:5672"]
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    healthcheck:
      <<: *healthcheck
      # Not rabbitmq-diagnostics: run as root during the first start, it can make a cookie that the broker cannot read.
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/5672"]

  postgres:
    image: postgres:18
    command: postgres -c max_connections=400 # A worker may open 19.
    restart: unless-stopped
    stop_grace_period: 40s
    environment:
      POSTGRES_USER: sagaflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-sagaflow}
      POSTGRES_DB: sagaflow
      POSTGRES_INITDB_ARGS: -c search_path=public # Or this user's own tables would land in the schema sagaflow.
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      <<: *healthcheck
      # Over TCP, because the first start runs a temporary server that listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --port=5432, --username=sagaflow]

  orchestrator:
    <<: *process
    command: sagaflow orchestrator workers.orders:app --http 0.0.0.0:9100

  self-service:
    <<: *process
    command: sagaflow orchestrator workers.self_service:app --http 0.0.0.0:9100

  wholesale:
    <<: *process
    command: sagaflow orchestrator workers.wholesale:app --http 0.0.0.0:9100

  inventory:
    <<: *process
    command: sagaflow worker workers.inventory:app --http 0.0.0.0:9100

  payments:
    <<: *process
    command: sagaflow worker workers.payments:app --http 0.0.0.0:9100
    environment:
      <<: *environment
      SHOP_GATEWAY_PATH: /var/lib/shop/gateway.db
    volumes: ["gateway:/var/lib/shop"] # One ledger, so that any replica can refund another's charge.

  shipping:
    <<: *process
    command: sagaflow worker workers.shipping:app --http 0.0.0.0:9100

  notifications:
    <<: *process
    command: sagaflow worker workers.notifications:app --http 0.0.0.0:9100

  purchasing:
    <<: *process
    command: sagaflow worker workers.purchasing:app --http 0.0.0.0:9100

  sales:
    <<: *process
    command: sagaflow worker workers.sales:app --http 0.0.0.0:9100

  wallets:
    <<: *process
    command: sagaflow worker workers.wallets:app --http 0.0.0.0:9100

  dashboard:
    <<: *process
    command: sagaflow dashboard --http 0.0.0.0:8420
    environment:
      <<: *environment
      SAGAFLOW_DASHBOARD_USERS: admin:${DASHBOARD_PASSWORD:-sagaflow}
    ports: ["127.0.0.1:8420:8420"]
    depends_on:
      orchestrator: { condition: service_healthy } # It makes the tables that the dashboard reads.
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8420/healthz', timeout=3)"]

volumes:
  rabbitmq:
  postgres:
  gateway:
