# From the repository's root: docker build --file docker/Dockerfile --tag quorun .
# The runtime's glibc must be no older than the builder's.
ARG BUILDER=rust:1.95-bookworm
ARG RUNTIME=debian:bookworm-slim

FROM $BUILDER AS build
WORKDIR /source
COPY . .
# `make image` sets it, having built the bundle. Otherwise this compiles RocksDB too, which takes long.
ARG PREBUILT
RUN test -n "$PREBUILT" || (apt-get update && apt-get install --yes --no-install-recommends libclang-dev && make bundle)

FROM $RUNTIME
# Jobs need time zones, and destinations the public authorities.
RUN test -d /usr/share/zoneinfo -a -d /etc/ssl/certs \
    || (apt-get update && apt-get install --yes --no-install-recommends ca-certificates tzdata && rm -r /var/lib/apt/lists)
RUN echo 'quorun:x:7400:7400::/data:/usr/sbin/nologin' >>/etc/passwd && echo 'quorun:x:7400:' >>/etc/group \
    && install --directory --owner 7400 --group 7400 /data /shared
COPY --from=build /source/target/bundle /usr/local
RUN quorun --version
USER 7400:7400
WORKDIR /data
ENV QUORUN_DATA=/data/node
VOLUME /data
EXPOSE 7400 7401
HEALTHCHECK --interval=5s --start-period=1m CMD ["quorun", "node", "health"]
ENTRYPOINT ["quorun"]
CMD ["serve"]
