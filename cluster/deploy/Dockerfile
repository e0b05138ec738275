# The image of the head and of every worker. From the repository's root:
#   docker build -f cluster/deploy/Dockerfile -t coteach .
# PyPI's torch brings its CUDA libraries, so a GPU node needs only NVIDIA's driver and container toolkit.
FROM python:3.12-slim

# KubeRay's probes use wget. Ray's VM launcher uses rsync and ssh. torch.compile needs a compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /src/
COPY cluster /src/cluster
COPY coteach /src/coteach
COPY orchestrator /src/orchestrator
COPY search_spaces /src/search_spaces
COPY trainables /src/trainables
# boto3 is for the autoscaler on AWS and for MLflow's artifacts on S3, and psycopg2 for its database.
RUN pip install --no-cache-dir /src boto3 psycopg2-binary ray==2.61.0

ENV RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true ORT_DISABLE_TELEMETRY=1
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN useradd --create-home --uid 1000 ray
USER 1000
# Ray's VM launcher reads this, to mount the token in the right home folder.
ENV HOME=/home/ray
WORKDIR /home/ray
