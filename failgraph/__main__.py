from failgraph.cli import main

main()
