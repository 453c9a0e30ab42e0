from fastcol.cli.main import main

raise SystemExit(main())
