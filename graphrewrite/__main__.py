import sys

from graphrewrite.program import main

sys.exit(main())
