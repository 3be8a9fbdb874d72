# Put APEPORTAL_SECRET and POSTGRES_PASSWORD in .env: long, random, letters and digits. Other settings go there too.
x-portal: &portal
  build: .
  init: true
  restart: unless-stopped
  volumes: [portal:/data]
  env_file: [{ path: .env, required: false }]
  environment:
    APEPORTAL_SECRET: ${APEPORTAL_SECRET:?}
    APEPORTAL_URL: ${APEPORTAL_URL:-http://localhost:8000}
    DATABASE_URL: postgres://apeportal:${POSTGRES_PASSWORD:?}@database/apeportal
    CELERY_BROKER_URL: redis://redis
  depends_on:
    database: { condition: service_healthy }
    redis: { condition: service_started }

services:
  web:
    <<: *portal
    ports: ["127.0.0.1:8000:8000"]
  worker:
    <<: *portal
    command: [serve, worker]
  scheduler:
    <<: *portal
    command: [serve, scheduler]
  database:
    image: postgres:18
    restart: unless-stopped
    volumes: [database:/var/lib/postgresql]
    environment:
      POSTGRES_USER: apeportal
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    healthcheck:
      test: [CMD, pg_isready, --host=localhost]
      interval: 2s
      retries: 30
  redis:
    image: redis:8
    restart: unless-stopped

volumes:
  portal:
  database:
