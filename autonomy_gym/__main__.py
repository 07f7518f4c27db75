from autonomy_gym.cli import main

main()
