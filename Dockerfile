FROM python:3.14-slim

COPY . /tmp/csilink
RUN pip install --no-cache-dir /tmp/csilink \
    && rm -r /tmp/csilink \
    && useradd --create-home --uid 1000 csilink \
    && install --directory --owner csilink /data

USER csilink
WORKDIR /data
RUN csilink codecs --compile
EXPOSE 50051 8000
CMD ["csilink", "--help"]
