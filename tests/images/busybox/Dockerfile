# Runs as root, and sh is BusyBox.
FROM kyarn:system AS files
RUN mkdir -p /image/bin && install -d -m 1777 /image/tmp && cp /usr/bin/busybox /image/bin/ \
    && for applet in $(busybox --list); do [ "$applet" = busybox ] || ln -s busybox "/image/bin/$applet"; done

FROM scratch
COPY --from=files /image /
ENV PATH=/bin
