# Two targets: `serving` (the default) has no torch, and `training` adds it.
ARG BASE=python:3.14-slim

FROM ${BASE} AS base
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/clickprior/bin:$PATH XDG_CACHE_HOME=/var/cache/clickprior \
    CLICKPRIOR_MODEL_STORE=/srv/model_store CLICKPRIOR_DATA_DIR=/srv/data
RUN useradd --uid 10001 --create-home clickprior \
    && install -d -o clickprior /srv/model_store /srv/data /var/cache/clickprior \
    && python3 -m venv /opt/clickprior
COPY pyproject.toml README.md LICENSE /src/
COPY service /src/service
COPY training /src/training
RUN pip install '/src[s3]'
WORKDIR /srv
EXPOSE 8000
ENTRYPOINT ["clickprior"]

FROM base AS training
COPY scripts/install-torch.sh /src/
# The image's user cannot write bytecode, so torch's is made here.
RUN /src/install-torch.sh python && pip install '/src[train]' && { python -m compileall -qq /opt/clickprior || true; }
USER 10001
CMD ["--help"]

FROM base AS serving
USER 10001
HEALTHCHECK --interval=5s --timeout=3s --start-period=60s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz')"]
CMD ["serve", "--host", "0.0.0.0"]
