# Build from the repository's root: docker build -f deploy/Dockerfile -t streamnb .
FROM python:3.12.11-slim-bookworm AS base
ENV PATH=/opt/streamnb/bin:$PATH
ENV NUMBA_CACHE_DIR=/var/cache/streamnb

FROM base AS build
WORKDIR /usr/src/streamnb
COPY . .
RUN python3 -m venv --without-pip /opt/streamnb
RUN pip --python /opt/streamnb/bin/python install --quiet --no-cache-dir '.[fast,avro,protobuf,serve,embed,files,postgres]'
# Compiles the kernels that most models use, so that a worker starts without that wait.
RUN streamnb demo --rate 0 --events 3000

FROM base
RUN useradd --uid 10001 --no-create-home streamnb
COPY --from=build /opt/streamnb /opt/streamnb
# Writable, since other feature types and other processors compile kernels of their own.
COPY --from=build --chown=10001 /var/cache/streamnb /var/cache/streamnb
ENV STREAMNB_METRICS__HOST=0.0.0.0
WORKDIR /etc/streamnb
USER 10001
EXPOSE 8080 9108
ENTRYPOINT ["streamnb"]
CMD ["run"]
