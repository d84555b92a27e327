# Any image whose `python3` is 3.11 to 3.13 and has pip and venv.
ARG BASE_IMAGE=docker.io/library/python:3.13-slim

# A read-only container cannot cache bytecode, and compiling at every start costs time and memory.
FROM ${BASE_IMAGE} AS dependencies
COPY requirements/runtime.txt /src/
RUN python3 -m venv --without-pip /opt/kueue-usher \
 && python3 -m pip --python /opt/kueue-usher/bin/python install --no-cache-dir --no-compile \
    --only-binary :all: --require-hashes --requirement /src/runtime.txt \
 && python3 -m compileall -q -j 0 --invalidation-mode unchecked-hash /opt/kueue-usher/lib

FROM dependencies AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY certs certs
COPY webhook webhook
RUN python3 -m pip --python /opt/kueue-usher/bin/python install --no-cache-dir --no-compile --no-deps --root /own . \
 && python3 -m compileall -q -j 0 --invalidation-mode unchecked-hash -s /own -p / /own

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title="kueue-usher" \
      org.opencontainers.image.description="An admission webhook that labels workloads for Kueue" \
      org.opencontainers.image.licenses="Apache-2.0"
# The python images ship their standard library with no bytecode.
RUN python3 -m compileall -q -j 0 -x '/(site-packages|tests?|idlelib|lib2to3|tkinter|turtledemo)/' \
    "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
# Two layers, so that a change of our code makes only a small one new.
COPY --from=dependencies /opt/kueue-usher /opt/kueue-usher
COPY --from=build /own/opt/kueue-usher /opt/kueue-usher
# The user is not in /etc/passwd, so `~` needs a home.
ENV PATH="/opt/kueue-usher/bin:${PATH}" HOME=/
# Numeric, so that the kubelet can check runAsNonRoot. Any other would do, and OpenShift chooses its own.
USER 65532:65532
EXPOSE 9443 8080
ENTRYPOINT ["kueue-usher"]
CMD ["--help"]
