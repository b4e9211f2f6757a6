# docker compose up --scale ue=8, then open http://127.0.0.1:8000
name: csilink

x-ue: &ue
  build: .
  depends_on:
    gnb:
      condition: service_healthy
  # Without --id, a UE is named after its host and process, so replicas never clash.
  environment:
    CSILINK_GNB: gnb:50051
    CSILINK_TOKEN: ${CSILINK_TOKEN:-}
  restart: on-failure

services:
  gnb:
    build: .
    command: [csilink, gnb]
    environment:
      CSILINK_GRPC: 0.0.0.0:50051
      CSILINK_HTTP: 0.0.0.0:8000
      CSILINK_DB: /data/csilink.db
      # The ports are published on loopback only. Set a token before you publish them wider.
      CSILINK_NO_AUTH: "true"
      CSILINK_TOKEN: ${CSILINK_TOKEN:-}
      CSILINK_ALLOW_HOST: gnb
    ports:
      - 127.0.0.1:8000:8000
      - 127.0.0.1:50051:50051
    volumes:
      - metrics:/data
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - >-
          import http.client, os, sys;
          gnb = http.client.HTTPConnection('127.0.0.1', int(os.environ['CSILINK_HTTP'].split(':')[1]));
          gnb.request('GET', '/healthz');
          sys.exit(gnb.getresponse().status != 200)
      interval: 2s
      timeout: 5s
      retries: 5
      start_period: 90s
    restart: on-failure

  ue:
    <<: *ue
    command: [csilink, ue, --codec, "conditional:nmse=-17", --loss, "0.1"]
    deploy:
      replicas: 3

  ue-markovnet:
    <<: *ue
    command: [csilink, ue, --codec, "markovnet:ratio=16,bits=6"]

volumes:
  metrics:
