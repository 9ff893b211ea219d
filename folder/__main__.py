from folder.cli import main

main()
