from depute.cli.main import main

main()
