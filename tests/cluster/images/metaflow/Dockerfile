# What a Metaflow step would otherwise install at its start. Metaflow itself comes with the flow's code.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
RUN python3 -m venv /opt/flow && /opt/flow/bin/pip install --no-cache-dir boto3 requests
ENV PATH=/opt/flow/bin:${PATH} METAFLOW_SKIP_INSTALL_DEPENDENCIES=1
