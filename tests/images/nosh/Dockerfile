# No shell: one static program, /echo.
FROM kyarn:system AS files

FROM scratch
COPY --from=files /usr/bin/busybox /echo
