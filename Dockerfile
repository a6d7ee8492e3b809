FROM python:3.12-slim AS build
COPY pyproject.toml README.md LICENSE /source/
COPY hotkv /source/hotkv
RUN python -m venv /opt/hotkv && /opt/hotkv/bin/pip install --no-cache-dir '/source[cluster]'

FROM python:3.12-slim
COPY --from=build /opt/hotkv /opt/hotkv
RUN useradd --system --create-home hotkv && install -d -o hotkv -m 700 /data
USER hotkv
# Binding beyond loopback needs a password: run with -e HOTKV_PASSWORD, or with users in a config file.
ENV PATH=/opt/hotkv/bin:$PATH HOTKV_BIND=0.0.0.0 HOTKV_DIR=/data HOTKV_HTTP_PORT=8080 HF_HOME=/data/models
VOLUME /data
EXPOSE 6379 8080
ENTRYPOINT ["hotkv"]
CMD ["serve"]
