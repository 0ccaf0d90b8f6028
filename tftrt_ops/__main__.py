from tftrt_ops.cli import main

raise SystemExit(main())
