from adaptmt.cli import main

main()
