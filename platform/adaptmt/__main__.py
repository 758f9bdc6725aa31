from adaptmt.cli.main import main

main()
