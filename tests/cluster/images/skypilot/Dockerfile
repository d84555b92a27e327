# What a SkyPilot pod would otherwise download at its start. A launch then installs its own SkyPilot over this one.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
RUN apt-get update && apt-get install --yes --no-install-recommends \
      curl gcc netcat-openbsd openssh-server patch pciutils procps rsync socat sudo wget \
    && rm -rf /var/lib/apt/lists/*
RUN python3 -m venv /root/skypilot-runtime && /root/skypilot-runtime/bin/pip install --no-cache-dir uv \
    && mkdir -p /root/.local/bin && ln -s /root/skypilot-runtime/bin/uv /root/.local/bin/uv \
    && SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt /root/.local/bin/uv pip install --no-cache --compile-bytecode \
      --python=/root/skypilot-runtime "skypilot[kubernetes,remote]==0.14.3" "ray[default]==2.56.1" "setuptools<70" "click<8.3" wheel
ENV UV_OFFLINE=1 SKYPILOT_DISABLE_USAGE_COLLECTION=1
