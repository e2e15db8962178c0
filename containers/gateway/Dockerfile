# The program and the public roots, and nothing else. build.sh makes the context.
FROM scratch
COPY root/ /
COPY --chown=65532:65532 state/ /var/lib/outlatch/
ENV PATH=/usr/local/bin XDG_STATE_HOME=/var/lib
USER 65532:65532
VOLUME /var/lib/outlatch
ENTRYPOINT ["/usr/local/bin/outlatch"]
CMD ["serve"]
