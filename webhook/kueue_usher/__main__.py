from kueue_usher.cli.main import main

main()
