# From the repository's root:
#   docker build -f deploy/Dockerfile -t robust-agent:0.1.0 .
#   docker build -f deploy/Dockerfile -t robust-agent-example:0.1.0 --target example .

# The Python release that constraints.txt was resolved for.
FROM python:3.11-slim-bookworm AS base
ENV PATH=/opt/robust-agent/bin:$PATH PYTHONUNBUFFERED=1

FROM base AS build
WORKDIR /usr/src/robust-agent
COPY . .
RUN python -m venv --without-pip /opt/robust-agent

# Nothing can write bytecode at run time. Unchecked, it stays valid whatever becomes of the files' times.
FROM build AS build-example
RUN pip --python /opt/robust-agent install --no-cache-dir --no-compile -c constraints.txt ./collectors \
 && python -m compileall -q --invalidation-mode unchecked-hash /opt/robust-agent/lib \
 && install -m 644 -D -t /opt/robust-agent/example deploy/example/*.py

FROM build AS build-agent
RUN pip --python /opt/robust-agent install --no-cache-dir --no-compile -c constraints.txt . \
 && python -m compileall -q -j 0 --invalidation-mode unchecked-hash /opt/robust-agent/lib \
 && install deploy/supervise.py /opt/robust-agent/bin/supervise

# A model server that has the collector alone.
FROM base AS example
COPY --from=build-example /opt/robust-agent /opt/robust-agent
RUN install -d -o 65532 -g 65532 /var/spool/robust-agent
ENV ROBUST_AGENT_SPOOL=/var/spool/robust-agent
USER 65532:65532
EXPOSE 8000
ENTRYPOINT ["python", "/opt/robust-agent/example/server.py"]
CMD ["--host", "0.0.0.0"]

FROM base AS agent
COPY --from=build-agent /opt/robust-agent /opt/robust-agent
RUN useradd --uid 65532 --user-group --no-log-init --home-dir /var/lib/robust-agent robust-agent \
 && install -d -o 65532 -g 65532 -m 700 /var/lib/robust-agent
ENV ROBUST_AGENT_CONFIG=/etc/robust-agent/robust-agent.yaml ROBUST_AGENT_LISTEN=0.0.0.0:24029
# A number, so that Kubernetes can check runAsNonRoot.
USER 65532:65532
WORKDIR /var/lib/robust-agent
EXPOSE 24029
HEALTHCHECK --timeout=10s --start-period=60s CMD ["supervise", "--check"]
ENTRYPOINT ["robust-agent"]
CMD ["run"]
