from vaeaudit.cli import main

main()
