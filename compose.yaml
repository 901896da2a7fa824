# PostgreSQL, a Temporal development server and two workers.
# NOT RUN: this file has never been started, since no Docker was at hand.
#
#   POSTGRES_PASSWORD=… ANTHROPIC_API_KEY=… docker compose up --build
#   export DEPUTE_DATABASE_URL=postgresql://depute:…@127.0.0.1:54329/depute
#   depute run --remote "…"
services:
  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: depute
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password of letters and digits}
    ports: ["127.0.0.1:54329:5432"]
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "depute"]
      interval: 2s
      retries: 30

  # It keeps nothing: callers start again the workflows that a restart loses.
  temporal:
    image: temporalio/temporal
    command: >-
      server start-dev --headless --ip 0.0.0.0
      --dynamic-config-value matching.numTaskqueueReadPartitions=1
      --dynamic-config-value matching.numTaskqueueWritePartitions=1
    ports: ["127.0.0.1:7233:7233"]
    healthcheck:
      test: ["CMD", "temporal", "operator", "cluster", "health"]
      interval: 2s
      retries: 30

  worker:
    build: .
    init: true
    restart: unless-stopped
    stop_grace_period: 35s # more than the worker's --grace
    deploy:
      replicas: 2
    # bubblewrap needs user namespaces and a /proc of its own, which Docker's defaults forbid.
    security_opt: ["seccomp=unconfined", "apparmor=unconfined", "systempaths=unconfined"]
    environment:
      DEPUTE_DATABASE_URL: postgresql://depute:${POSTGRES_PASSWORD}@postgres/depute
      TEMPORAL_ADDRESS: temporal:7233
      ANTHROPIC_API_KEY:
      OPENAI_API_KEY:
      GEMINI_API_KEY:
      OPENROUTER_API_KEY:
    depends_on:
      postgres: { condition: service_healthy }
      temporal: { condition: service_healthy }

volumes:
  postgres:
