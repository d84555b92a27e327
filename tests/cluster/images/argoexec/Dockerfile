# Argo's executor, which runs beside every step.
FROM scratch
COPY argoexec /bin/argoexec
ENV PATH=/bin
ENTRYPOINT ["argoexec"]
