from vlodtta_lib.cli import main

raise SystemExit(main())
