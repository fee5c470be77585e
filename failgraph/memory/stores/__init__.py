"""The embedded store and the Neo4j store, behind one protocol."""
