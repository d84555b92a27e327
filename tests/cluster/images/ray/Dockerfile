# Stands in for Ray. KubeRay also calls for bash, and for a python that checks the dashboard's health.
FROM scratch
COPY busybox ray /bin/
RUN ["/bin/busybox", "sh", "-c", "/bin/busybox --install -s /bin && mkdir -m 1777 -p /tmp && cd /bin && ln -s ray bash && ln -s ray python"]
