# From the repository's root: docker build --file deploy/Dockerfile --tag feedline .
FROM python:3.13-slim AS build
ARG EXTRAS=postgresql,s3
WORKDIR /src
COPY pyproject.toml README.md ./
COPY pipeline pipeline
COPY service service
COPY clients clients
RUN python -m venv /opt/feedline \
    && /opt/feedline/bin/pip install --no-cache-dir ".[${EXTRAS}]"

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group --home-dir /var/lib/feedline feedline \
    && install --directory --mode 700 --owner feedline --group feedline /var/lib/feedline \
    && mkdir /data
COPY --from=build /opt/feedline /opt/feedline
# numba would keep its compiled kernels beside the source, which the user cannot write.
ENV PATH=/opt/feedline/bin:$PATH \
    NUMBA_CACHE_DIR=/var/lib/feedline/kernels \
    FEEDLINE_HOST=0.0.0.0 \
    FEEDLINE_PORT=8470 \
    FEEDLINE_DATA=/data \
    FEEDLINE_STATE=/var/lib/feedline
USER 10001:10001
VOLUME /var/lib/feedline
EXPOSE 8470
# A plain connection, so that it holds with TLS too.
HEALTHCHECK CMD ["python", "-c", "import os, socket; socket.create_connection(('127.0.0.1', os.environ['FEEDLINE_PORT']), 5).close()"]
ENTRYPOINT ["feedline"]
CMD ["serve"]
