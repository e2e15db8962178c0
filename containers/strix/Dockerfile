# Strix's sandbox with outlatch in place of caido-cli. See docs/strix.md.
ARG STRIX_IMAGE
ARG OUTLATCH_IMAGE=outlatch

FROM ${OUTLATCH_IMAGE} AS outlatch

FROM ${STRIX_IMAGE}
USER root
COPY --from=outlatch /usr/local/bin/outlatch /usr/local/bin/outlatch
# The pattern lets the build succeed without a policy file.
COPY install.sh entrypoint.sh outlatch.tom[l] /etc/outlatch/
RUN sh /etc/outlatch/install.sh
USER pentester

# Strix passes no variables of the user's to its container, so they can be built in.
ARG OUTLATCH_TARGETS=
ARG OUTLATCH_ALLOW=
ARG OUTLATCH_DENY=
ARG OUTLATCH_GATEWAY=
ENV OUTLATCH_TARGETS=${OUTLATCH_TARGETS} OUTLATCH_ALLOW=${OUTLATCH_ALLOW} OUTLATCH_DENY=${OUTLATCH_DENY} \
    OUTLATCH_GATEWAY=${OUTLATCH_GATEWAY} \
    http_proxy=http://127.0.0.1:48080 https_proxy=http://127.0.0.1:48080 ALL_PROXY=http://127.0.0.1:48080 \
    HTTP_PROXY=http://127.0.0.1:48080 HTTPS_PROXY=http://127.0.0.1:48080 \
    no_proxy=localhost,127.0.0.1,::1 NO_PROXY=localhost,127.0.0.1,::1 NODE_USE_ENV_PROXY=1 \
    SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt REQUESTS_CA_BUNDLE=/etc/ssl/certs/ca-certificates.crt \
    NODE_EXTRA_CA_CERTS=/usr/local/share/ca-certificates/outlatch.crt

VOLUME /var/lib/outlatch
ENTRYPOINT ["/usr/local/bin/outlatch-entrypoint"]
