# The nodes' pause image, and the program of most test pods.
FROM scratch
COPY busybox /bin/busybox
RUN ["/bin/busybox", "sh", "-c", "/bin/busybox --install -s /bin && mkdir -m 1777 -p /tmp"]
CMD ["sleep", "inf"]
