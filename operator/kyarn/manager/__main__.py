from kyarn.manager.main import main

if __name__ == "__main__":
    main()
