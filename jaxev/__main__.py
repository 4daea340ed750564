from jaxev.paper.command import main

main()
