# Failgraph on Neo4j. Put the two secrets, and any other FAILGRAPH_* setting, in a .env file beside this one:
#
#   printf 'FAILGRAPH_BOOTSTRAP_KEY=%s\nFAILGRAPH_NEO4J_PASSWORD=%s\n' $(openssl rand -hex 24) $(openssl rand -hex 24) > .env
#   docker compose up --detach --wait
name: failgraph

services:
  failgraph:
    build: .
    env_file:
      - path: .env
        required: false
    environment:
      FAILGRAPH_STORE: bolt://neo4j:7687
      FAILGRAPH_NEO4J_PASSWORD: ${FAILGRAPH_NEO4J_PASSWORD:?set it to 8 or more characters, with no slash}
      FAILGRAPH_BOOTSTRAP_KEY: ${FAILGRAPH_BOOTSTRAP_KEY:?set it to the first API key, 16 or more characters}
    ports:
      - 127.0.0.1:8000:8000
    depends_on:
      neo4j:
        condition: service_healthy
    init: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    stop_grace_period: 30s
    restart: unless-stopped

  neo4j:
    image: neo4j:5.26-community
    environment:
      # Neo4j takes the password at its first start only.
      NEO4J_AUTH: neo4j/${FAILGRAPH_NEO4J_PASSWORD:?set it to 8 or more characters, with no slash}
      NEO4J_server_memory_heap_max__size: 2g
      NEO4J_dbms_usage__report_enabled: "false"
    ports:
      - 127.0.0.1:7474:7474
      - 127.0.0.1:7687:7687
    volumes:
      - neo4j-data:/data
      - neo4j-logs:/logs
    healthcheck:
      test: [CMD-SHELL, 'NEO4J_PASSWORD="$${NEO4J_AUTH#*/}" cypher-shell --username neo4j "RETURN 1"']
      interval: 15s
      timeout: 15s
      start_period: 90s
    stop_grace_period: 60s
    restart: unless-stopped

volumes:
  neo4j-data:
  neo4j-logs:
