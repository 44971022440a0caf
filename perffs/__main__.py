from perffs.cli import main

main()
