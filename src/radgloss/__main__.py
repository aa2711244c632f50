from radgloss.cli import main

main()
