from jaxphylo.cli.main import main

main()
