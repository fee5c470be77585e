# A server and a worker, on PostgreSQL and Neo4j. Put the three secrets, and any other FAILGRAPH_* setting,
# in a .env file beside this one:
#
#   for name in BOOTSTRAP_KEY POSTGRES_PASSWORD NEO4J_PASSWORD; do echo "FAILGRAPH_$name=$(openssl rand -hex 24)"; done > .env
#   docker compose up --detach
name: failgraph

x-failgraph: &failgraph
  build: .
  env_file:
    - path: .env
      required: false
  environment:
    FAILGRAPH_STORE: postgresql://failgraph@postgres/failgraph
    PGPASSWORD: &postgres-password ${FAILGRAPH_POSTGRES_PASSWORD:?set it to any password}
    FAILGRAPH_GRAPH: bolt://neo4j:7687
    FAILGRAPH_NEO4J_PASSWORD: ${FAILGRAPH_NEO4J_PASSWORD:?set it to 8 or more characters, with no slash}
    FAILGRAPH_BOOTSTRAP_KEY: ${FAILGRAPH_BOOTSTRAP_KEY:?set it to the first API key, 16 or more characters}
  depends_on:
    postgres:
      condition: service_healthy
    neo4j:
      condition: service_started # the graph catches up once it answers
  init: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  stop_grace_period: 30s
  restart: unless-stopped

services:
  failgraph:
    <<: *failgraph
    command: [serve, --host, 0.0.0.0, --port, "8000", --no-jobs]
    ports:
      - 127.0.0.1:8000:8000

  worker:
    <<: *failgraph
    command: [worker]
    healthcheck:
      disable: true # the image's check asks for a page

  # Both databases take their password at the first start only.
  postgres:
    image: postgres:15
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: failgraph
      POSTGRES_PASSWORD: *postgres-password
    volumes:
      - postgres-data:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which the server that only sets up a new volume does not answer.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, failgraph]
      interval: 5s
      start_period: 60s
    shm_size: 256m
    stop_grace_period: 60s
    restart: unless-stopped

  neo4j:
    image: neo4j:5.26-community
    environment:
      NEO4J_AUTH: neo4j/${FAILGRAPH_NEO4J_PASSWORD:?set it to 8 or more characters, with no slash}
      NEO4J_server_memory_heap_max__size: 2g
      NEO4J_dbms_usage__report_enabled: "false"
    ports:
      - 127.0.0.1:7474:7474
      - 127.0.0.1:7687:7687
    volumes:
      # Not `neo4j-data`, which holds the store of an earlier Failgraph.
      - neo4j-graph:/data
      - neo4j-logs:/logs
    healthcheck:
      test: [CMD-SHELL, 'NEO4J_PASSWORD="$${NEO4J_AUTH#*/}" cypher-shell --username neo4j "RETURN 1"']
      interval: 15s
      timeout: 15s
      start_period: 90s
    stop_grace_period: 60s
    restart: unless-stopped

volumes:
  postgres-data:
  neo4j-graph:
  neo4j-logs:
