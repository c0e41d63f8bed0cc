# Three nodes. In this folder:
#
#   echo QUORUN_SECRET=$(openssl rand -hex 32) > .env
#   docker compose up --detach
#   docker compose exec q1 quorun node profile > admin.toml
#   QUORUN_PROFILE=admin.toml QUORUN_ADDRESS=127.0.0.1:7400 quorun cluster status
x-node: &node
  image: ${QUORUN_IMAGE:-quorun}
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  environment:
    QUORUN_NODES: q1=q1:7400,q2=q2:7400,q3=q3:7400
    QUORUN_PEER_SECRET: ${QUORUN_SECRET:?put 32 or more random characters into .env, as QUORUN_SECRET}

services:
  q1:
    <<: *node
    build: { context: .., dockerfile: docker/Dockerfile }
    hostname: q1
    volumes: [q1:/data]
    ports: ["127.0.0.1:${QUORUN_PORT:-7400}:7400", "127.0.0.1:${QUORUN_HTTP_PORT:-7401}:7401"]
  q2:
    <<: *node
    hostname: q2
    volumes: [q2:/data]
  q3:
    <<: *node
    hostname: q3
    volumes: [q3:/data]

volumes:
  q1:
  q2:
  q3:
