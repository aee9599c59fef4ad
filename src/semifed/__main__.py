from semifed.cli import main

main()
