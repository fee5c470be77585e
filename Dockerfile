FROM python:3.12-slim AS build
RUN python -m venv /opt/failgraph
COPY . /source
RUN /opt/failgraph/bin/pip install --no-cache-dir /source

FROM python:3.12-slim
RUN useradd --create-home --uid 10001 failgraph && install -d -o failgraph -g failgraph -m 700 /data
COPY --from=build /opt/failgraph /opt/failgraph
ENV PATH=/opt/failgraph/bin:$PATH FAILGRAPH_STORE=/data PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/failgraph

# With the embedding model in the image, a container needs no internet.
RUN python -c "from failgraph.memory.embeddings import load_embedder; load_embedder().embed(['ready'])"

VOLUME /data
EXPOSE 8000
# http.client, unlike urllib, sends nothing to a proxy named in the environment.
HEALTHCHECK --interval=15s --timeout=15s --start-period=60s CMD ["python", "-c", \
    "import http.client, sys; server = http.client.HTTPConnection('127.0.0.1', 8000); server.request('GET', '/healthz'); sys.exit(server.getresponse().status != 200)"]
ENTRYPOINT ["failgraph"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8000"]
