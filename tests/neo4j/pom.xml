<?xml version="1.0" encoding="UTF-8"?>
<!-- Lists the jars of a real Neo4j server, for the tests and `make neo4j`. Nothing is built. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>failgraph</groupId>
  <artifactId>test-neo4j</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.neo4j</groupId>
      <artifactId>neo4j</artifactId>
      <version>5.26.30</version>
    </dependency>
  </dependencies>
</project>
