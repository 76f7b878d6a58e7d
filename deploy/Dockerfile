# From the root of the checkout:
#   docker build -f deploy/Dockerfile -t streamdrift .
# Add --build-arg EXTRAS=torch for the torch encoders and GPUs, or EXTRAS=confluent for the faster Kafka client.
FROM python:3.13-slim AS build
ARG EXTRAS=""
# For the kernels.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev
WORKDIR /src
COPY pyproject.toml hatch_build.py constraints.txt README.md LICENSE ./
COPY streamdrift streamdrift
COPY connectors connectors
COPY docs/runbook.md docs/
RUN python -m venv /opt/streamdrift \
    && /opt/streamdrift/bin/pip install --no-cache-dir -c constraints.txt ".${EXTRAS:+[$EXTRAS]}"

FROM python:3.13-slim
RUN useradd --uid 10001 --create-home --home-dir /var/lib/streamdrift streamdrift
COPY --from=build /opt/streamdrift /opt/streamdrift
ENV PATH=/opt/streamdrift/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /var/lib/streamdrift
EXPOSE 9464
ENTRYPOINT ["streamdrift"]
CMD ["--help"]
