# Argo's executor, which runs beside every step.
FROM scratch
COPY argoexec busybox /bin/
RUN ["/bin/busybox", "mkdir", "-m", "1777", "-p", "/tmp"]
ENV PATH=/bin
ENTRYPOINT ["argoexec"]
