# Run `sh init-env.sh` once, then `docker compose up`, and open http://localhost:8080.
name: samdino

x-service: &service
  restart: unless-stopped
  init: true
  stop_grace_period: 20s
  security_opt: ["no-new-privileges:true"]

x-environment: &environment
  REDIS_URL: redis://:${REDIS_PASSWORD:?run sh init-env.sh first}@redis:6379
  LABEL_STUDIO_URL: http://label-studio:8080
  LABEL_STUDIO_API_KEY: ${LABEL_STUDIO_API_KEY:?run sh init-env.sh first}
  # Passed on from .env if they are set there.
  LOG_LEVEL:
  SAMDINO_SEGMENTER:
  SAMDINO_DETECTOR:
  SAMDINO_MEDIA_HOSTS:

x-front: &front
  <<: *service
  build: {context: .., dockerfile: docker/Dockerfile, target: front}
  environment:
    <<: *environment
    BASIC_AUTH_USER: ${BASIC_AUTH_USER:?run sh init-env.sh first}
    BASIC_AUTH_PASS: ${BASIC_AUTH_PASS:?run sh init-env.sh first}
    # Label Studio takes a webhook only on a name with a dot in it.
    SAMDINO_URL: http://samdino.internal:9090
    SAMDINO_PREDICT_TIMEOUT:
    SAMDINO_LOOKAHEAD:

x-worker: &worker
  <<: *service
  build: {context: .., dockerfile: docker/Dockerfile, target: worker}
  environment:
    <<: *environment
    HF_TOKEN:
    SAMDINO_PRECISION:
    SAMDINO_THREADS:
    SAMDINO_CACHE_MB:
    SAMDINO_VIDEO_STRIDE:
  # Through a file in /tmp, the workers leave the cores to whichever has the most urgent work.
  volumes: ["models:/home/samdino/.cache", "workers-tmp:/tmp"]
  depends_on:
    redis: {condition: service_healthy}

x-health: &health
  interval: 15s
  timeout: 10s
  start_period: 15m # The first start downloads the models, or builds a database.

services:
  label-studio:
    <<: *service
    image: heartexlabs/label-studio:1.23.2
    user: "1001"
    command: [label-studio, start, --no-browser, --enable-legacy-api-token, --port, "8080", --data-dir, /label-studio/data]
    environment:
      LABEL_STUDIO_USERNAME: ${LABEL_STUDIO_USERNAME:?run sh init-env.sh first}
      LABEL_STUDIO_PASSWORD: ${LABEL_STUDIO_PASSWORD:?run sh init-env.sh first}
      LABEL_STUDIO_USER_TOKEN: ${LABEL_STUDIO_API_KEY:?run sh init-env.sh first}
      LABEL_STUDIO_DISABLE_SIGNUP_WITHOUT_LINK: "true"
      # Without these two, it refuses a backend on a private address.
      ML_BLOCK_LOCAL_IP: "false"
      SSRF_PROTECTION_ENABLED: "false"
      COLLECT_ANALYTICS: "false"
      LATEST_VERSION_CHECK: "false"
      FEATURE_FLAGS_OFFLINE: "true"
      SENTRY_DSN: ""
      FRONTEND_SENTRY_DSN: ""
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["label-studio:/label-studio/data"]
    healthcheck:
      <<: *health
      test: [CMD, python3, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/health')"]

  redis:
    <<: *service
    image: redis:7.4.2-alpine
    user: redis
    command: [redis-server, --port, "6379", --requirepass, "${REDIS_PASSWORD}", --maxmemory-policy, noeviction, --save, ""]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      <<: *health
      test: [CMD, redis-cli, -e, -p, "6379", ping]

  front:
    <<: *front
    command: [samdino, serve, --host, 0.0.0.0, --port, "9090"]
    ports: ["127.0.0.1:9090:9090"]
    networks:
      default: {aliases: [samdino.internal]}
    healthcheck:
      <<: *health
      test: [CMD, python3, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9090/health')"]

  interactive:
    <<: *worker
    command: [samdino, worker, --lane, interactive]
    healthcheck:
      <<: *health
      test: [CMD, samdino, status, --require, interactive]

  batch:
    <<: *worker
    command: [samdino, worker, --lane, batch]
    healthcheck:
      <<: *health
      test: [CMD, samdino, status, --require, batch]

  video:
    <<: *worker
    command: [samdino, worker, --lane, video]
    healthcheck:
      <<: *health
      test: [CMD, samdino, status, --require, video]

  # Makes a connected project, unless there is one with this title, and ends.
  connect:
    <<: *front
    restart: on-failure:3
    command: [samdino, connect, --create, First project, --labels, "${LABELS:-person,car,dog}"]
    depends_on:
      label-studio: {condition: service_healthy}
      front: {condition: service_healthy}

volumes:
  label-studio:
  models:
  workers-tmp:
