# A whole stack on one machine, fed with generated payments. See docs/operations.md.
#   docker compose up --build    then open http://localhost:3000 and http://localhost:8080
name: streamnb

x-streamnb: &streamnb
  build:
    context: .
    dockerfile: deploy/Dockerfile
  init: true
  cap_drop: [ALL]
  volumes:
    - ./streamnb/demo/streamnb.toml:/etc/streamnb/streamnb.toml:ro
  environment: &environment
    STREAMNB_STORE__URL: ${STORE_URL:-redis://redis:6379/0}
    STREAMNB_KAFKA__BOOTSTRAP_SERVERS: kafka:19092
    STREAMNB_KAFKA__CREATE_TOPICS: "true"  # The journal and the compacted commands topic too.
    STREAMNB_METRICS__PORT: "9108"
    STREAMNB_LOG__FORMAT: json
  depends_on:
    kafka: {condition: service_healthy}
    redis: {condition: service_healthy}
    postgres: {condition: service_healthy, required: false}

services:
  worker:
    <<: *streamnb
    command: [run]
    deploy: {replicas: 2}
    restart: unless-stopped
    stop_grace_period: 60s
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen('http://127.0.0.1:9108/readyz', timeout=3)
      interval: 10s
      start_period: 60s

  server:
    <<: *streamnb
    command: [serve]
    environment:
      <<: *environment
      STREAMNB_SERVE__HOST: 0.0.0.0
      STREAMNB_SERVE__TOKEN: ${SERVE_TOKEN:-demo}
    ports: ["127.0.0.1:8080:8080"]
    restart: unless-stopped
    stop_grace_period: 40s
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz', timeout=3)
      interval: 10s
      start_period: 60s

  producer:
    <<: *streamnb
    entrypoint: [sh, -c]
    command:
      - streamnb demo --emit --rate ${DEMO_RATE:-50} --events ${DEMO_EVENTS:-0} | streamnb send -
    restart: on-failure

  kafka:
    image: apache/kafka:4.3.1
    environment:
      CLUSTER_ID: c3RyZWFtbmItY29tcG9zZQ
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://:19093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:19093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_HOURS: "24"
      KAFKA_NUM_PARTITIONS: "6"
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "1"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: "1"
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      start_period: 60s

  redis:
    image: redis:7.4.2-alpine
    command:
      [redis-server, --appendonly, "yes", --maxmemory, 512mb, --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      start_period: 30s

  # STORE_URL=postgresql://streamnb:demo@postgres/streamnb docker compose --profile postgres up
  postgres:
    image: postgres:17.6-alpine3.22
    profiles: [postgres]
    environment: {POSTGRES_USER: streamnb, POSTGRES_PASSWORD: demo}
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, -q, -h, 127.0.0.1, -U, streamnb]
      interval: 5s
      start_period: 30s

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 5s
      start_period: 30s

  grafana:
    image: grafana/grafana:12.1.1
    environment:
      # Whoever reaches the port may look, and nobody may log in.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/streamnb.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on:
      prometheus: {condition: service_healthy}
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      start_period: 60s

volumes:
  grafana:
  kafka:
  postgres:
  prometheus:
  redis:
