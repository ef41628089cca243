from teamstack_cli.main import main

main()
