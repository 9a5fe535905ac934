from tvmbench.cli.app import main

main()
