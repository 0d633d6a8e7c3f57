# export FARM_PASSWORD=$(openssl rand -hex 24)
# docker compose up -d                                  a worker for each GPU
# docker compose --profile cpu up -d redis cpu-worker   with no GPU
name: farm

x-worker: &worker
  build: { context: .., dockerfile: docker/Dockerfile }
  init: true
  restart: unless-stopped
  stop_grace_period: 20s
  environment:
    FARM_URL: redis://:${FARM_PASSWORD:?set FARM_PASSWORD to letters and digits}@redis:6379/0
  volumes: [triton-cache:/home/farm/.triton]
  depends_on:
    redis: { condition: service_healthy }

services:
  redis:
    image: redis:8
    user: redis
    restart: unless-stopped
    environment:
      REDISCLI_AUTH: ${FARM_PASSWORD:?set FARM_PASSWORD to letters and digits}
    # The settings come on standard input, to keep the password out of process listings.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        requirepass "$$REDISCLI_AUTH"
        appendonly yes
        save ""
        maxmemory-policy noeviction
        END
    ports: ["${FARM_BIND:-127.0.0.1:6379}:6379"]
    volumes: [redis-data:/data]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      timeout: 3s
      start_period: 60s

  gpu-workers:
    <<: *worker
    command: [workers, start, --foreground, --gpus, all]
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }

  cpu-worker:
    <<: *worker
    profiles: [cpu]
    command: [workers, start, --foreground, --cpus, "1"]

volumes:
  redis-data:
  triton-cache:
