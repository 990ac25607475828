from robust_agent.cli import main

main()
