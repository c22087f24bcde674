# Has a custom user, a WORKDIR, a VOLUME, and an ENTRYPOINT that must not run. sh is bash.
FROM kyarn:system
RUN ln -sf bash /usr/bin/sh && install -d -o 1234 /srv/app /srv/data
VOLUME /srv/data
USER 1234
WORKDIR /srv/app
ENTRYPOINT ["sh", "-c", "echo the entrypoint ran; exit 99"]
