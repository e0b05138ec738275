# MLflow with PostgreSQL, and SeaweedFS as S3 for its artifacts and for runs. Use letters and digits:
#   POSTGRES_PASSWORD=... S3_SECRET=... docker compose -f cluster/deploy/compose.yaml up --detach
# Then, on the driver and on every node:
#   MLFLOW_TRACKING_URI=http://HOST:5000 COTEACH_STORAGE=s3://coteach/runs AWS_ENDPOINT_URL=http://HOST:8333
#   AWS_ACCESS_KEY_ID=coteach AWS_SECRET_ACCESS_KEY=...
# MLflow has no login here, so both listen on this machine alone. For a cluster, set HOST to this machine's
# IP address in a private network.
name: coteach

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: coteach
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, mlflow]
      interval: 5s
      retries: 20

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: [server, -s3, -dir=/data, -ip=127.0.0.1, -s3.ip.bind=0.0.0.0, -master.telemetry=false]
    environment: *s3-keys
    ports: ["${HOST:-127.0.0.1}:8333:8333"]
    volumes: ["s3:/data"]
    healthcheck:
      # It also makes the bucket.
      test:
        - CMD-SHELL
        - >-
          wget -qO- http://127.0.0.1:8888/buckets/coteach/
          || { echo s3.bucket.create -name coteach | weed shell -master=127.0.0.1:9333; false; }
      interval: 30s
      start_period: 2m
      start_interval: 3s

  mlflow:
    build:
      dockerfile_inline: |
        FROM python:3.12-slim
        RUN pip install --no-cache-dir 'mlflow>=3.18,<4' boto3 psycopg2-binary
        ENV MLFLOW_DISABLE_TELEMETRY=true
        USER 1000
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
      s3: {condition: service_healthy}
    command: [mlflow, server, --host, 0.0.0.0, --port, "5000", --artifacts-destination, "s3://coteach/mlflow"]
    environment:
      <<: *s3-keys
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://mlflow:${POSTGRES_PASSWORD:?}@postgres/mlflow
      MLFLOW_S3_ENDPOINT_URL: http://s3:8333
    ports: ["${HOST:-127.0.0.1}:5000:5000"]

volumes:
  postgres:
  s3:
