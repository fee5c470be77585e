"""All that is said to Neo4j. Users' text is only ever a parameter."""

from collections.abc import Sequence

from failgraph.memory.graph.projection import OWNED
from failgraph.memory.graph.routes import Route

SCHEMA = (
    "CREATE CONSTRAINT failgraph_id IF NOT EXISTS FOR (n:Failgraph) REQUIRE n.id IS UNIQUE",
    "CREATE CONSTRAINT failgraph_feed IF NOT EXISTS FOR (n:FailgraphFeed) REQUIRE n.team IS UNIQUE",
    "CREATE INDEX failgraph_team IF NOT EXISTS FOR (n:Failgraph) ON n.team",
    "CREATE INDEX failgraph_causes IF NOT EXISTS FOR (n:RootCause) ON n.team",
    # With no dimensions given, it takes the vectors of any embedding model.
    "CREATE VECTOR INDEX mechanisms IF NOT EXISTS FOR (n:RootCause) ON n.vector OPTIONS {indexConfig: "
    "{`vector.similarity_function`: 'cosine', `vector.quantization.enabled`: false}}",
)
OLD_STORE = "MATCH (n:FailgraphStore) RETURN n.format_version LIMIT 1"
TEAMS = "MATCH (feed:FailgraphFeed) RETURN feed.team"

LOCK = """
MERGE (feed:FailgraphFeed {team: $team}) SET feed.updated_at = datetime()
RETURN feed.epoch, feed.applied, feed.made_at
"""
"""Writing to the team's feed node holds it until the commit, so a team's catch-ups take turns."""

CLEAR = """
MATCH (n:Failgraph {team: $team}) WITH n LIMIT 2000 DETACH DELETE n RETURN count(n)
"""

_WRITE_NODES = """
CALL () {{
  UNWIND $batch.{label} AS row
  MERGE (n:Failgraph {{id: row.properties.id}}) SET n:{label}, n = row.properties
  {relationships}
}}"""
# A node that a later change will bring begins as its id alone.
_WRITE_RELATIONSHIPS = """
  WITH n, row
  CALL (n, row) {{ MATCH (n){old}(other:Failgraph) WHERE NOT other.id IN row.others.{type} DELETE old }}
  CALL (n, row) {{
    UNWIND row.others.{type} AS id
    MERGE (other:Failgraph {{id: id}}) ON CREATE SET other.team = $team
    MERGE (n){new}(other)
  }}"""


def _write(label: str) -> str:
    relationships = ""
    for type, relationship in OWNED[label].items():
        arrow = "<-[{}]-" if relationship.incoming else "-[{}]->"
        old, new = arrow.format(f"old:{type}"), arrow.format(f":{type}")
        relationships += _WRITE_RELATIONSHIPS.format(type=type, old=old, new=new)
    return _WRITE_NODES.format(label=label, relationships=relationships)


APPLY = f"""CYPHER replan=skip
CALL () {{ UNWIND $batch.deleted AS id MATCH (n:Failgraph {{id: id}}) DETACH DELETE n }}
{"".join(map(_write, OWNED))}
MATCH (feed:FailgraphFeed {{team: $team}}) SET feed += $batch.feed
"""
"""One statement for any batch, so that it takes one round trip. Planning it is slow, so all is in one map:
Neo4j would plan it anew for each combination of the sizes of several lists."""

READ_ALL = """
MATCH (n:Failgraph {team: $team})
RETURN labels(n), properties(n), [
  (n)-[r]-(other:Failgraph) WHERE type(r) IN CASE startNode(r) WHEN n THEN $outgoing ELSE $incoming END
  | [type(r), other.id]
]
"""

# A question gets no row at all from a graph that is behind, or that someone has emptied.
_IF_CURRENT = "MATCH (feed:FailgraphFeed {team: $team, epoch: $epoch}) WHERE feed.applied >= $needed"

NEAREST = f"""
{_IF_CURRENT}
CALL () {{
  CALL db.index.vector.queryNodes('mechanisms', 8 * $limit, $vector) YIELD node
  WHERE node.team = $team RETURN collect(node) AS near
}}
RETURN COLLECT {{
  CALL (near) {{
    UNWIND near AS cause RETURN cause
    UNION
    WITH near AS found WHERE size(found) < $limit
    MATCH (cause:RootCause {{team: $team}}) WHERE size(cause.vector) = size($vector) RETURN cause
  }}
  RETURN cause.id ORDER BY vector.similarity.cosine(cause.vector, $vector) DESC, cause.id LIMIT $limit
}}
"""
"""All teams share the index. Where the others crowd this one out, its own vectors are compared one by one."""

_PATHS = """COLLECT {{
  UNWIND $start_ids AS id
  MATCH (start:Failgraph {{id: id}})
  MATCH path = {route}
  WHERE all(n IN nodes(path) WHERE n.team = $team OR n:FailureCategory) AND NOT start IN tail(nodes(path))
  WITH id, last(nodes(path)) AS end, min([n IN nodes(path) | n.id]) AS ids
  RETURN ids
}}"""


def paths(routes: Sequence[Route]) -> str:
    """Returns a list of paths for each route."""
    lists = (_PATHS.format(route=route.cypher.replace("(:", "(start:", 1)) for route in routes)
    return f"{_IF_CURRENT} RETURN [{', '.join(lists)}]"
